"""Running a model over a token tree."""

import logging

# peft imports it, and it then warns about an optional CPU kernel that CASE does not use.
logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
