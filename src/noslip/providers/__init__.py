"""Calling models. A call goes from `models` through `gateway` to `endpoint`.

All that is particular to one provider is in `adapters`.
"""

from noslip.providers.models import Models as Models
