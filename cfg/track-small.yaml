# Ultralytics' BoT-SORT, set for small objects seen from a moving camera.
tracker_type: botsort
track_high_thresh: 0.15 # small objects score modestly; stock asks for 0.25
track_low_thresh: 0.05 # a track that dips this low, as at a seam or under a tree, is still held
new_track_thresh: 0.2
track_buffer: 30 # frames for which a lost track is kept
match_thresh: 0.9
fuse_score: false # multiplying overlap by a modest score would break every match
gmc_method: sparseOptFlow # follows the camera's own motion; "none" is faster for a fixed camera
proximity_thresh: 0.5
appearance_thresh: 0.8
with_reid: false
model: auto

# Ours: pixels added around each box for matching only. A 6 px object that moves 6 px overlaps nothing of itself.
margin: 8
