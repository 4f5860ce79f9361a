# NWPU VHR-10, as downloaded: a folder that holds "positive image set", "negative image set" and "ground truth".
# It has no official split. Ours puts every image whose number 5 divides in val, and the rest in train.
path: datasets/NWPU VHR-10 dataset # from the working folder; in a copy of this file, from the copy
source: https://gcheng-nwpu.github.io (Cheng, Han, Zhou & Guo, Northwestern Polytechnical University)
terms: research use only, citing the papers that its readme.txt lists
