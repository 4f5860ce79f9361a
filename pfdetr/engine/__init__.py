"""Everything that knows Ultralytics' private parts. `tests/engine/test_contract.py` pins what we lean on."""

import pfdetr.quiet_import  # noqa: F401
