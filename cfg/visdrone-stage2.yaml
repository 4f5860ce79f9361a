# The bundled weights' second stage, for two processes. docs/weights.md has the commands.
model: rtdetr-r18-pfdetr.yaml
pretrained: runs/detect/visdrone-stage1/weights/last.pt
name: visdrone-stage2
tile: 256
queries: 150
batch: 8
lr0: 8e-4
seed: 1 # other tiles than the first stage saw
steps: 4281 # what time=1.72 came to on two cores
val: false
