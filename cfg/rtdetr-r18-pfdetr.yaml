# The small PF-DETR, which trains on a CPU.
#
# To switch a part off, replace the lines named. Row numbers stay, so every other weight still loads.
#   S2-CCFF  row 17:  - [2, 1, nn.Identity, []]
#            row 18:  - [[15, 16], 1, Concat, [1]]
#            row 19:  - [-1, 1, RepC3, [128, 0.5]]
#   PPA      rows 2 and 4:  - [-1, 1, nn.Identity, []]
#   NWD      under loss:  nwd: 0

nc: 10 # training takes the number of classes from the dataset
anchor: 2 # the side of a query's first box, in cells of its level: 16, 32 and 64 px

loss:
  nwd: 0.5 # NWD's share of the overlap loss; GIoU has the rest
  nwd_match: null # its share in the matcher; null follows nwd
  nwd_constant: 12.8 # in pixels of the network's input
  class_gain: 4 # RT-DETR's is 1; short runs learn the classes sooner with more

recipe: # defaults for training; any of them can be overridden on the command line
  epochs: 50
  batch: 4
  optimizer: Muon
  lr0: 5e-4
  backbone_lr: 0.4
  weight_decay: 1e-4
  warmup_steps: 100
  balance: 0.7 # with tiles

backbone:
  # [from, repeats, layer, arguments]; a layer's first argument is its output width
  - [-1, 1, TimmStage, [64, stem, &resnet resnet18.a1_in1k]] # 0 /4
  - [-1, 1, TimmStage, [64, S2, *resnet]] # 1 /4
  - [-1, 1, PPA, [64, 0.25]] # 2 S2
  - [-1, 1, TimmStage, [128, S3, *resnet]] # 3 /8
  - [-1, 1, PPA, [128, 0.25]] # 4 S3
  - [-1, 1, TimmStage, [256, S4, *resnet]] # 5 S4, /16
  - [-1, 1, TimmStage, [512, S5, *resnet]] # 6 S5, /32

head:
  - [-1, 1, Conv, [128, 1, 1, None, 1, 1, False]] # 7
  - [-1, 1, AIFI, [512, 4]] # 8
  - [-1, 1, Conv, [128, 1, 1]] # 9 Y5

  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 10
  - [5, 1, Conv, [128, 1, 1, None, 1, 1, False]] # 11
  - [[10, 11], 1, Concat, [1]] # 12
  - [-1, 1, RepC3, [128, 0.5]] # 13
  - [-1, 1, Conv, [128, 1, 1]] # 14 Y4

  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 15
  - [4, 1, Conv, [128, 1, 1, None, 1, 1, False]] # 16
  - [2, 1, SPDConv, [64]] # 17 S2 at /8
  - [[15, 16, 17], 1, Concat, [1]] # 18
  - [-1, 1, CSPOKFusion, [128, 0.5]] # 19 P3

  - [-1, 1, Conv, [128, 3, 2]] # 20
  - [[-1, 14], 1, Concat, [1]] # 21
  - [-1, 1, RepC3, [128, 0.5]] # 22 P4

  - [-1, 1, Conv, [128, 3, 2]] # 23
  - [[-1, 9], 1, Concat, [1]] # 24
  - [-1, 1, RepC3, [128, 0.5]] # 25 P5

  # classes, width, queries, sampling points, heads, layers, feed-forward width
  - [[19, 22, 25], 1, RTDETRDecoder, [nc, 128, 300, 4, 4, 3, 512]] # 26
