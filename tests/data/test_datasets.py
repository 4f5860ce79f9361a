import json
from pathlib import Path

import numpy as np
import pytest

from pfdetr import PFDETRError
from pfdetr.data.dataset import open_dataset
from pfdetr.data.visdrone import NAMES as VISDRONE_NAMES
from tests.helpers import snapshot, write, write_image

CLEAN = "0 0.25 0.5 0.25 0.25\n1 0.75 0.5 0.125 0.25\n"
CLEAN_BOXES = [[12, 24, 24, 16], [66, 24, 12, 16]]  # in the 96x64 images of `write_image`
YAML = "train: images/train\nval: images/val\nnames: [a, b]\n"


def yolo(label=CLEAN, yaml=YAML, label_name="x.txt"):
    for split in ("train", "val"):
        write_image(f"set/images/{split}/x.jpg")
        write(f"set/labels/{split}/{label_name}", label)
    return write("set/data.yaml", yaml)


def visdrone(text, folder="VisDrone/VisDrone2019-DET-val"):
    write_image(f"{folder}/images/x.jpg")
    write(f"{folder}/annotations/x.txt", text)
    return Path(folder)


def coco_content():
    return {
        "images": [{"id": 70, "file_name": "x.jpg", "width": 96, "height": 64}],
        "categories": [{"id": 9, "name": "ship"}, {"id": 0, "name": "car"}],
        "annotations": [
            {"image_id": 70, "category_id": 9, "bbox": [1, 2, 3, 4], "area": 7},
            {"image_id": 70, "category_id": 0, "bbox": [5, 6, 7, 8], "iscrowd": 1},
        ],
    }


@pytest.mark.parametrize(
    "label",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", ","),
        CLEAN.replace(" ", ", "),
        CLEAN.replace(" ", "\t").strip(),
        CLEAN.replace(".", ","),
        CLEAN.replace(".", ",").replace(" ", ";"),
        "# a note\n\n" + CLEAN + "\n \n",
        "0.0 2.5e-1 .5 .25 .25\n1 0.6875 0.375 0.8125 0.375 0.8125 0.625 0.6875 0.625\n",
    ],
)
def test_yolo_labels_as_people_save_them(label):
    sample = open_dataset(yolo(label, label_name="X.TXT")).split().samples[0]
    assert (sample.boxes.tolist(), sample.classes.tolist()) == (CLEAN_BOXES, [0, 1])


def test_an_overhanging_box_is_clipped():
    boxes = open_dataset(yolo(CLEAN + "0 1.02 0.5 0.1 0.25")).split().samples[0].boxes
    assert boxes[2] == pytest.approx([0.97 * 96, 24, 0.03 * 96, 16])


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (CLEAN + "2 0.5 0.5 0.1 0.1", "line 3: the class must be a whole number from 0 to 1"),
        ("0 16 32 12 19", "line 1: .* not pixels"),
        ("0 0.6 0.6 0.8 0.8", "line 1: these labels could be corners"),
        ("0 0.25 0.5 0.2 0.3 0.9 1", "line 1: .*score and track id"),
        (CLEAN.encode("utf-16"), "line 1: the text is not UTF-8"),
        (CLEAN + "#REF! 0.5 0.5 0.1 0.1", "line 3: expected only numbers"),
        ("car 0.5 0.5 0.1 0.1", "line 1: expected only numbers"),
        ("0 0.5 nan 0.1 0.1", "line 1: a number is not finite"),
        ("0 0.5 0.5 -0.1 0.1", "line 1: the width or height is negative"),
        ("0 1.3 0.5 0.1 0.1", "line 1: the box lies outside"),
        pytest.param("0 .5 .5 .1 .1\n" * 100_001, "limit of 100,000 rows", id="too many"),
    ],
)
def test_a_bad_yolo_row_is_named(label, message):
    with pytest.raises(PFDETRError, match=rf"x\.txt.*{message}"):
        open_dataset(yolo(label)).split()


@pytest.mark.parametrize(("layout", "box"), [("xyxy", [48, 32, 24, 16]), ("xywh", [12, 8, 72, 48])])
def test_the_yaml_settles_ambiguous_labels(layout, box):
    data = yolo("0 0.5 0.5 0.75 0.75", YAML + f"boxes: {layout}")
    assert open_dataset(data).split().samples[0].boxes.tolist() == [box]


def test_one_small_box_near_the_corner_is_not_taken_for_corners():
    data = yolo()
    write_image("set/images/val/y.jpg")
    write("set/labels/val/y.txt", "0 0.1 0.1 0.15 0.15")
    assert open_dataset(data).split().counts().tolist() == [2, 1]


@pytest.mark.parametrize(
    "yaml",
    [
        "path: .\n" + YAML,
        "path: ../set\n" + YAML.replace("/", "\\"),
        YAML.replace(": images", ": ../images") + "nc: 2\ntest:\nroboflow: {version: 1}",
        "train: [images/train]\nval: list.txt\nnames:\n  1: b\n  0: a\n",
        "\ufeff" + YAML.replace("\n", "\r\n"),
    ],
)
def test_dataset_yamls_as_people_write_them(yaml):
    write("set/list.txt", ".\\images\\val\\x.jpg\r\n")
    for split in open_dataset(yolo(yaml=yaml)).for_training():
        assert (split.names, split.samples[0].boxes.tolist()) == (["a", "b"], CLEAN_BOXES)


def test_names_stay_as_typed():
    assert open_dataset(yolo(yaml=YAML.replace("a, b", "no, 010, véhicule"))).split().names == ["no", "010", "véhicule"]


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        (YAML.replace("a,", "véhicule,").encode("cp1252"), "line 3: the text is not UTF-8"),
        (YAML.replace("a,", "汽车,").encode("gbk"), "line 3: the text is not UTF-8"),
        (YAML.replace("[a, b]", "\n  0: a\n  1: b\n  1: c"), "line 6: the key '1' is repeated"),
        (YAML.replace("val:", "vall:"), "unknown key 'vall'. Did you mean 'val'"),
        (YAML + "nc: 3", "`nc` is 3, but there are 2 names"),
        (YAML.replace("[a, b]", "{1: a, 2: b}"), "numbered 0 to 1"),
        (YAML.replace("s/val", "s/gone") + "download: open('ran', 'w')", "`download:` is never run"),
    ],
)
def test_a_bad_dataset_yaml_names_its_cause(yaml, message):
    with pytest.raises(PFDETRError, match=message):
        open_dataset(yolo(yaml=yaml)).split()
    assert not Path("ran").exists()


def test_visdrone_keeps_regions_and_reads_the_full_sets_quirks():
    rows = "\ufeff1,2,30,40,0,0,0,0\r\n5,6,7,8,1,4,0,1,\r\n5,6,7,0,1,10,0,0\r\n9,9,9,9,0,11,0,0\r\n9,9,9,9,0,1,0,0"
    visdrone(rows)
    for data in ("VisDrone", "VisDrone/VisDrone2019-DET-val"):
        sample = open_dataset(data).split().samples[0]
        assert sample.regions.tolist() == [[1, 2, 30, 40]]
        assert (sample.classes.tolist(), sample.crowd.tolist()) == ([3, 9, 0], [False, False, True])


def test_visdrone_splits_are_found_as_their_archives_unpack():
    visdrone("1,1,1,1,1,1,0,0", "V/VisDrone2019-DET-train/VisDrone2019-DET-train")
    write_image("V/VisDrone2019-DET-test-dev/Images/x.JPG")
    write("V/VisDrone2019-DET-test-dev/Annotations/x.TXT", "1,1,1,1,1,2,0,0")
    write_image("V/VisDrone2019-DET-test-challenge/images/x.jpg")
    write("V/VisDrone2019-DET-train.zip", "")
    dataset = open_dataset("V")
    assert [dataset.split(name).samples[0].classes.tolist() for name in ("train", "test-dev")] == [[0], [1]]
    assert not dataset.split("challenge").labelled
    with pytest.raises(PFDETRError, match="one image cannot serve both"):
        dataset.split()


@pytest.mark.parametrize(
    "row", ["1,2,3", "1,2,3,4,1,12,0,0", "1,2,-3,4,1,1,0,0", "1,2,3,4,0.5,1,0,0", "1,,3,4,1,1,0,0"]
)
def test_a_bad_visdrone_row_is_named(row):
    with pytest.raises(PFDETRError, match=r"x\.txt, line 2"):
        open_dataset(visdrone(f"1,2,3,4,1,1,0,0\n{row}")).split()


def test_a_single_split_holds_its_last_tenth_out_of_training():
    for number in range(20):
        write_image(f"one/images/{number:02}.jpg")
        write(f"one/annotations/{number:02}.txt", "1,2,3,4,1,1,0,0")
    train, val = open_dataset("one").for_training()
    assert (train.image_ids, val.image_ids) == (list(range(18)), [18, 19])
    assert open_dataset(write("one.yaml", "train: one")).split().image_ids == [18, 19]


def test_nwpu_with_negatives_and_its_fixed_split():
    for number in ("004", "005"):
        write_image(f"N/positive image set/{number}.jpg")
        write_image(f"N/Negative Image Set/{number}.jpg")
        write(f"N/ground truth/{number}.txt", "( 5, 8),(30,  40),1 \r\n\r\n(1,2),(3,4),10")
    before = snapshot("N")
    train, val = open_dataset("N").for_training()
    assert (train.image_ids, val.image_ids) == ([4, 1004], [5, 1005])
    assert [sample.boxes.tolist() for sample in val.samples] == [[[5, 8, 25, 32], [1, 2, 2, 2]], []]
    assert snapshot("N") == before
    write("N/ground truth/005.txt", "(1,2),(3,4),11")
    with pytest.raises(PFDETRError, match=r"005\.txt, line 1: the class"):
        open_dataset("N").split()


@pytest.mark.parametrize(
    ("file", "image", "data"),
    [
        ("C/annotations/instances_val2017.json", "C/val2017/x.jpg", "C"),
        ("C/valid/_annotations.coco.json", "C/valid/x.jpg", "C"),
        ("C/val.json", "C/images/val/x.JPG", "C/val.json"),
        ("C/labels.json", "C/far/away/x.jpg", "C/data.yaml"),
    ],
)
def test_coco_layouts_with_any_ids_and_crowds(file, image, data):
    write(file, "\ufeff" + json.dumps(coco_content()))
    write_image(image)
    if data.endswith("yaml"):
        write(data, "val: labels.json\nimages: far/away")
    split = open_dataset(data).split()
    assert (split.names, split.category_ids, split.image_ids) == (["car", "ship"], [0, 9], [70])
    sample = split.samples[0]
    assert np.c_[sample.classes, sample.crowd, sample.areas].tolist() == [[1, 0, 7], [0, 1, 56]]


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("annotations", {"image_id": 3}, r"annotations\[0\]: no image has the id 3"),
        ("annotations", {"category_id": [3]}, "no category"),
        ("annotations", {"bbox": [1, 2, 3]}, "four numbers"),
        ("categories", {"id": 0}, "the id 0 is repeated"),
        ("images", {"width": 64}, "is said to be"),
        ("images", {"file_name": "y.jpg"}, "is not at"),
    ],
)
def test_a_bad_coco_entry_is_named(key, change, message):
    content = coco_content()
    content[key][0] |= change
    write_image("x.jpg")
    with pytest.raises(PFDETRError, match=message):
        open_dataset(write("c.json", json.dumps(content))).split()


@pytest.mark.parametrize("name", ["VisDrone.yaml", "nwpu.yaml", "VisDrone"])
def test_a_bundled_yaml_says_where_to_get_missing_data(name):
    with pytest.raises(PFDETRError, match=r"Get it from https://.*Terms: .*data=/its/folder"):
        open_dataset(name)


def test_a_bundled_yaml_finds_data_below_the_working_folder():
    visdrone("1,2,3,4,1,1,0,0", "datasets/VisDrone/VisDrone2019-DET-val")
    assert open_dataset("VisDrone.yaml").split().counts().sum() == 1


@pytest.mark.parametrize("entry", ["VisDrone2019-DET-val", "VisDrone2019-DET-val/images"])
def test_visdrones_own_files_come_before_what_was_converted_from_them(entry):
    folder = visdrone("1,2,30,40,0,0,0,0\n5,6,7,8,1,4,0,1")
    write(folder / "labels/x.txt", "3 0.5 0.5 0.1 0.1")
    write("VisDrone/annotations/val.json", "{}")
    write("VisDrone/hyp.yaml", "lr0: 1")
    for data in ("VisDrone", write("v.yaml", f"path: VisDrone\nval: {entry}\nnames: {VISDRONE_NAMES}")):
        assert len(open_dataset(data).split().samples[0].regions) == 1
    own_classes = write("v.yaml", f"path: VisDrone\nval: {entry}\nnames: [a, b, c, d]")
    assert open_dataset(own_classes).split().format == "yolo"


def test_only_the_split_that_is_asked_for_must_be_unambiguous():
    for name in ("my_val_v1", "image_info_test2017", "image_info_test-dev2017"):
        write(f"C/annotations/{name}.json", json.dumps(coco_content()))
    write_image("C/val2017/x.jpg")
    assert open_dataset("C").split().image_ids == [70]
    with pytest.raises(PFDETRError, match=r"Both .* could be the test split"):
        open_dataset("C").split("test")
    write_image("C/elsewhere/x.jpg")
    data = write("C/c.yaml", "val: annotations/my_val_v1.json\nimages: {val: elsewhere}")
    assert open_dataset(data).split().samples[0].path.parent.name == "elsewhere"


def test_a_path_that_two_datasets_fit_is_not_guessed():
    data = yolo(yaml=YAML.replace(": images", ": ../images"))
    write_image("images/val/other.jpg")
    with pytest.raises(PFDETRError, match="could be"):
        open_dataset(data).split()


def test_renamed_or_missing_labels_do_not_pass_for_background():
    data = yolo(label_name="x.jpg.txt")
    write("set/images/val/notes.json", "{}")
    assert open_dataset(data).split().counts().sum() == 2
    Path("set/labels/val/x.jpg.txt").rename("set/labels/val/img_x.txt")
    with pytest.raises(PFDETRError, match=r"img_x\.txt. And 1 images have no label file"):
        open_dataset(data).split()
    Path("set/labels").rename("set/annots")
    with pytest.raises(PFDETRError, match="no labels for the val split"):
        open_dataset(data).split()


def test_the_real_datasets_read_in_full(real_data):
    nwpu = open_dataset(real_data / "data" / "NWPU VHR-10 dataset").for_training()
    assert ([len(split.samples) for split in nwpu], sum(split.counts().sum() for split in nwpu)) == ([520, 130], 3896)
    assert [split.counts().sum() for split in open_dataset(real_data / "data" / "VisDrone").for_training()] == [
        6023,
        10122,
    ]
