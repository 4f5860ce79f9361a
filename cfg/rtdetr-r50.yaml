# RT-DETR-R50, the baseline: rtdetr-r50-pfdetr.yaml with S2-CCFF, PPA and NWD switched off.

nc: 10 # training takes the number of classes from the dataset
anchor: 2 # the side of a query's first box, in cells of its level: 16, 32 and 64 px

loss:
  nwd: 0 # NWD's share of the overlap loss; GIoU has the rest
  nwd_match: null # its share in the matcher; null follows nwd
  nwd_constant: 12.8 # in pixels of the network's input

recipe: # defaults for training; any of them can be overridden on the command line
  epochs: 72
  batch: 8
  lr0: 1e-4
  backbone_lr: 0.1
  weight_decay: 1e-4
  warmup_steps: 500

backbone:
  # [from, repeats, layer, arguments]; a layer's first argument is its output width
  - [-1, 1, TimmStage, [64, stem, &resnet resnet50d.ra2_in1k]] # 0 /4
  - [-1, 1, TimmStage, [256, S2, *resnet]] # 1 /4
  - [-1, 1, nn.Identity, []] # 2 S2
  - [-1, 1, TimmStage, [512, S3, *resnet]] # 3 /8
  - [-1, 1, nn.Identity, []] # 4 S3
  - [-1, 1, TimmStage, [1024, S4, *resnet]] # 5 S4, /16
  - [-1, 1, TimmStage, [2048, S5, *resnet]] # 6 S5, /32

head:
  - [-1, 1, Conv, [256, 1, 1, None, 1, 1, False]] # 7
  - [-1, 1, AIFI, [1024, 8]] # 8
  - [-1, 1, Conv, [256, 1, 1]] # 9 Y5

  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 10
  - [5, 1, Conv, [256, 1, 1, None, 1, 1, False]] # 11
  - [[10, 11], 1, Concat, [1]] # 12
  - [-1, 3, RepC3, [256]] # 13
  - [-1, 1, Conv, [256, 1, 1]] # 14 Y4

  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 15
  - [4, 1, Conv, [256, 1, 1, None, 1, 1, False]] # 16
  - [2, 1, nn.Identity, []] # 17
  - [[15, 16], 1, Concat, [1]] # 18
  - [-1, 3, RepC3, [256]] # 19 P3

  - [-1, 1, Conv, [256, 3, 2]] # 20
  - [[-1, 14], 1, Concat, [1]] # 21
  - [-1, 3, RepC3, [256]] # 22 P4

  - [-1, 1, Conv, [256, 3, 2]] # 23
  - [[-1, 9], 1, Concat, [1]] # 24
  - [-1, 3, RepC3, [256]] # 25 P5

  # classes, width, queries, sampling points, heads, layers, feed-forward width
  - [[19, 22, 25], 1, RTDETRDecoder, [nc, 256, 300, 4, 8, 6, 1024]] # 26
