"""The layers, one a file."""

import pfdetr.quiet_import  # noqa: F401
