import json
from pathlib import Path

import pytest

import pfdetr
from pfdetr import PFDETRError
from pfdetr.data.visdrone import NAMES
from tests.helpers import write, write_image

HIT = {"image_id": "a", "category_id": 4, "bbox": [10, 10, 20, 20], "score": 0.9}


@pytest.fixture
def data():
    for name in "ab":
        write_image(f"V/images/{name}.jpg")
        write(f"V/annotations/{name}.txt", "10,10,20,20,1,4,0,0")
    return "V"


def test_both_forms_give_the_same_scores_and_a_metrics_file(data):
    write("r/a.txt", "\ufeff10,10,20,20,0.9,4,-1,-1\r\n50,9,5,5,0.1,11,-1,-1\r\n")
    write("r/B.TXT", "")
    from_folder = pfdetr.score(data=data, results="r", name="s")
    assert from_folder["visdrone"]["AP"] == pytest.approx(0.5)
    assert json.loads(Path("runs/detect/s/metrics.json").read_text()) == from_folder
    for item in (HIT, HIT | {"image_id": "a.jpg"}, HIT | {"image_id": "b", "file_name": "a.jpg"}):
        assert pfdetr.score(data=data, results=write("r.json", json.dumps([item])))["coco"] == from_folder["coco"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 1}, "no image 1"),
        ({"category_id": 0}, "no category 0"),
        ({"score": "x"}, "score"),
        ({"bbox": 1}, "bbox"),
    ],
)
def test_a_bad_detection_is_named(data, change, message):
    with pytest.raises(PFDETRError, match=f"detection 1: .*{message}"):
        pfdetr.score(data=data, results=write("r.json", json.dumps([HIT, HIT | change])))


def test_a_missing_result_file_is_an_error_unless_the_images_are_listed(data):
    write("r/a.txt", "10,10,20,20,0.9,4,-1,-1")
    with pytest.raises(PFDETRError, match=r"b\.txt"):
        pfdetr.score(data=data, results="r")
    assert pfdetr.score(data=data, results="r", images=write("some.txt", "a.jpg"))["coco"]["AP"] == pytest.approx(1)


@pytest.mark.parametrize(("first_id", "names"), [(0, ["ignored", *NAMES, "others"]), (0, NAMES), (3, ["bus", "car"])])
def test_result_files_find_their_class_however_a_coco_file_numbers_it(first_id, names):
    truth = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 96, "height": 64}],
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(names, first_id)],
        "annotations": [HIT | {"image_id": 1, "category_id": first_id + names.index("car")}],
    }
    write("r/a.txt", "10,10,20,20,0.9,4,-1,-1")
    assert pfdetr.score(data=write("c.json", json.dumps(truth)), results="r")["coco"]["AP"] == pytest.approx(1)
