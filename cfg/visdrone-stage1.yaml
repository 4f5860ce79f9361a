# The bundled weights' first stage: the small graph's own recipe, for 20 minutes. docs/weights.md has the commands.
model: rtdetr-r18-pfdetr.yaml
name: visdrone-stage1
exist_ok: true # so that the second stage starts from the latest attempt
tile: 256
queries: 150
time: 0.333
val: false
