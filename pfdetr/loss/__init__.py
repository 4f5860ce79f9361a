"""RT-DETR's loss, with NWD in the box term and in the matcher."""

import pfdetr.quiet_import  # noqa: F401
