import asyncio

import pytest

from noslip.core import http
from noslip.core.http import HttpError, post_json, retry_after, with_retries
from support.services import services as services


def test_retry_after_in_each_form():
    assert retry_after({"retry-after-ms": "250", "retry-after": "9"}) == 0.25
    assert retry_after({"retry-after": "Wed, 21 Oct 2099 07:28:00 GMT"}) > 1e6
    assert {retry_after({"retry-after": text}) for text in ("soon", "nan", "-1", "")} == {0}
    assert [retry_after({"retry-after": text}, default=4) for text in ("0", "soon")] == [0, 4]


def test_nested_retries_do_not_multiply(services):
    services.faults += [("/hook", 503, False)] * 20
    with pytest.raises(HttpError, match="HTTP 503"):
        asyncio.run(with_retries(lambda: post_json(f"{services.url}/hook", {})))
    assert len(services.requests) == 4


def test_a_header_with_a_line_break_is_an_error_that_does_not_quote_it(services):
    with pytest.raises(HttpError, match=r"^the address or a header is not valid\.$"):
        asyncio.run(post_json(f"{services.url}/hook", {}, {"Authorization": "a\nb"}))
    assert services.hooks == []


def test_a_reply_over_the_limit_still_counts_as_a_delivery(services, monkeypatch):
    monkeypatch.setattr(http, "MAX_BODY_BYTES", 1)
    slack = {"text": "", "blocks": []}
    asyncio.run(post_json(services.secrets["SLACK_WEBHOOK_URL"], slack))
    assert services.messages == [slack]
