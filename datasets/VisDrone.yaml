# VisDrone2019-DET, as downloaded: a folder that holds VisDrone2019-DET-train, -val, -test-dev and -test-challenge.
path: datasets/VisDrone # from the working folder; in a copy of this file, from the copy
source: https://github.com/VisDrone/VisDrone-Dataset (Task 1, by the AISKYEYE team of Tianjin University)
terms: academic use only; commonly quoted as CC BY-NC-SA 3.0
