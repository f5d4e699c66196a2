"""The kinds of error that mean an outage.

Classes are known by name, so that no library has to be installed, and so that the same rules hold
for an error that was only printed. A message may quote the case or the model, so it counts only
where the kind of error leaves the matter open.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from noslip.agents.outages.network import StackLine, waits_on_network
from noslip.core.errors import Halt, Outage, Unavailable
from noslip.core.masking import redact
from noslip.core.text import clip
from noslip.providers.faults import Fault, classify, halt_for
from noslip.usercode.dependencies import is_user_file

_MESSAGE_CHARACTERS = 2000  # that are searched: what matters comes early, and the rest is payload


@dataclass(frozen=True, kw_only=True)
class ErrorRecord:
    """One error of a chain. Without `names`, it is a line of text that a program died with."""

    names: Sequence[str] = ()  # of its class, then of the classes that it derives from
    message: str = ""
    origin: str = ""  # the modules of those classes, or in Node the files of its stack
    status: int | None = None
    codes: str = ""  # such as an errno's name, a SQLSTATE or the body of the response
    stack: Sequence[StackLine] = ()
    cause: "ErrorRecord | None" = None

    @property
    def name(self) -> str:
        return next(iter(self.names), "")

    @property
    def headline(self) -> str:
        return ": ".join(filter(None, [self.name, self.message.partition("\n")[0]]))

    def is_a(self, kind: re.Pattern[str]) -> bool:
        return any(map(kind.search, self.names))


_CONNECTION = re.compile(
    r"Connect(?:ion)?(?:Error|Exception|Timeout|Refused|Reset|Aborted|ClosedError|Lost|Failure)"
    r"|(?:Read|Write|Socket|Network|API|ServerSelection|Model)Timeout|(?:Network|Proxy|SSL)Error"
    r"|(?:Remote|Server)Disconnected|RemoteProtocolError|ClientPayloadError|IncompleteRead$"
    r"|^SSL\w+Error$|^(?:gai|h)error$|NameResolutionError|AutoReconnect|NoBrokersAvailable"
    r"|AdminShutdown|CannotConnectNow|TooManyConnections|BusyLoadingError"
)
# As in MissedConnectionError. If the agent's own code raises one, it needs other signs of a server.
_AMBIGUOUS = re.compile(r"\w(?:Connection(?:Error|Exception|Failure|Lost)|NetworkError)$")
_TECHNICAL = re.compile(
    r"API|Api|HTTP|Http|DB|Db|SQL|LLM|Model|Client|(?i:database|server|service|endpoint|proxy"
    r"|socket|provider|upstream|backend|unreachable|unavailable|refused|timed out|\bdown\b)"
)
# Only in a provider's SDK: an agent may have such a class for its own users.
_BAD_KEY = re.compile(
    r"^(?:AuthenticationError|AccessDenied|UnrecognizedClient|ExpiredToken|InvalidSignature)"
)
_CLOUD_SDK = re.compile(r"\b(?:google|botocore|aws-sdk|smithy)\b")
_STATUS_OF_CLASS = {
    429: re.compile(
        r"Throttl(?:ing|ed)|^RateLimitError$|TooManyRequests|ThroughputExceeded|RequestLimitExceeded"
        r"|^SlowDown$|ModelNotReady"
    ),
    503: re.compile(r"ServiceUnavailable|InternalServerE|InternalFailure|BadGateway|OverloadedErr"),
}
# In other libraries, these names stand for such things as files and locks.
_HTTP_CLIENT_ERRORS = ("ReadError", "WriteError", "ProtocolError", "Timeout", "TimeoutException")
_BUG = re.compile(
    r"^(?:Value|Lookup|Key|Index|Type|Attribute|Name|Assertion|Import|Syntax|Reference|Range"
    r"|FileNotFound|Arithmetic|ZeroDivision|Validation|JSONDecode|LocalProtocol|Tool)Error$"
    r"|^UnsupportedProtocol$|^InvalidURL$"
)
# What a web framework gives its handlers to raise: the status is the agent's own.
_WEB_FRAMEWORK = re.compile(r"\b(?:starlette|fastapi|werkzeug|aiohttp\.web_exceptions)\b")
_MODEL_SDK = re.compile(r"\b(?:openai|anthropic|litellm|langchain_\w+)\b|google[./]genai")
_NO_KEY = re.compile(
    r"^OpenAIError: .*(?:\bapi_?[kK]ey\b|API_KEY)|^\w*Error: .?Could not resolve authentication"
    r"|^ValueError: (?:No API key was provided|Missing key inputs argument)"
    r"|^(?:NoCredentials|DefaultCredentials|CredentialsProvider)Error\b"
    r"|^Error: Could not load the default credentials"
)
_CODE = re.compile(
    r"\b(?:ECONN(?:REFUSED|RESET|ABORTED)|ETIMEDOUT|E(?:HOST|NET)(?:UNREACH|DOWN)|ENOTFOUND"
    r"|EAI_AGAIN|EPROTO|ERR_(?:SSL|TLS)_\w+|CERT_HAS_EXPIRED|\w*SELF_SIGNED_CERT\w*"
    r"|UNABLE_TO_(?:VERIFY|GET_ISSUER)\w+|UND_ERR_(?:SOCKET|\w+_TIMEOUT)|ERR_HTTP2_STREAM_\w+"
    # SQL's classes for a connection, a refused login, spent resources and a shutdown.
    r"|SQLSTATE (?:08|28|53|57P)\w+)\b"
)
_ERRNO = re.compile(
    r"\[(?:Errno|WinError) -?\d+\] (?:Connect|Network is|No route|Host is|Name or service"
    r"|Temporary failure in name|nodename nor|getaddrinfo|No connection could)"
)
# What requests, httpx and `subprocess` say, which survives in the text of another error.
_QUOTED_FAILURE = re.compile(
    r"ConnectionPool\(host=\S+ port=\d+\): "
    r"(?:Read timed out|Max retries exceeded(?!.*too many (?!429|5)))"
    r"|\('Connection aborted\.', |All connection attempts failed"
    # curl's statuses for DNS, a connect, a timeout, TLS, an empty reply and a cut one.
    r"|Command '[\[(']*(?:\S*/)?curl\b[^|]*' returned non-zero exit status (?:[567]|28|35|5[26])\b"
)
_DATABASE = re.compile(r"^(?:Operational|Interface|Database|ConnectionDoesNotExist)Error$")
_CONNECTION_WORDS = re.compile(
    r"connection (?:refused|reset|failed|error|timed out|timeout|terminated|to server)"
    r"|connection (?:is |was |already )(?:closed|lost|bad)|(?:lost|terminating) connection"
    r"|(?:could not|couldn't|can't|cannot|failed to|unable to) connect|(?:resolve|translate) host"
    r"|server closed the connection|server has gone away|too many (?:connections|clients)"
    r"|consuming input failed|SSL SYSCALL|no such host|i/o timeout|socket hang up|fetch failed"
    r"|(?:request|operation|read) timed out",
    re.I,
)
_QUOTED = re.compile(r"""(?<!\w)(?:"[^"\n]*"|'[^'\n]*')""")
_STATUS_WORDS = re.compile(
    r"(?:\bHTTP(?:/[\d.]+| error)?|\bstatus(?:[ _]?code)?|\b(?:error|response) code|returned error"
    r"|\bAPI error)[ :=/]{1,3}([45]\d\d)\b|too many (\d{3}) error responses"
    r"|\b(?:failed|returned|responded|error)(?: with)?:? (4\d\d|50[0-4]|52\d)"
    r"(?!\W+(?:expected|wanted|not an?|but|instead)\b)(?=$|[:,]|\.$| [-({])"
    r"|\b([45]\d\d)\W{1,2}(?:Server Error|Client Error|"
    + "|".join(re.escape(status.phrase) for status in HTTPStatus if status >= 400)
    + ")",
    re.I,
)
_STATUS_OF_PHRASE = {s.phrase: s.value for s in HTTPStatus if s == 429 or s >= 502}
_CLIENTS_CLASS = re.compile(r"HTTP|Http|API|Api|Status|Response")
_LEADING_STATUS = re.compile(r"(?:(?:Server|Client) error '|An error occurred \()?([45]\d\d)\b")
_AWS_CODE = re.compile(r"An error occurred \((\w+)\) when calling")
_GRPC = re.compile(r"(?:status = StatusCode\.|^\d\d? (?=[A-Z_]+:))([A-Z_]+)")
_STATUS_OF_GRPC = {
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "RESOURCE_EXHAUSTED": 429,
    "UNKNOWN": 500,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
_TIMEOUT = re.compile(r"^(?:Timeout|Abort)Error$")
_SOCKET_TIMEOUT = re.compile(r"timed out|.*The (?:read|write|handshake) operation timed out")


def outage_among(records: Sequence[ErrorRecord]) -> Halt | Unavailable | None:
    """`records` begins with the error that ended the agent. One outage anywhere is enough.

    Had nothing been down, the code that then raised the others would not have run.
    """
    outage = None
    for record in records:
        if _NO_KEY.match(record.headline):
            return Halt(f"The agent has no API key ({_shown([record])})")
        if record.origin.startswith("noslip") and "Unavailable" in record.names:
            return Unavailable(_shown([records[0], record]))
        if (fault := _fault(record)) is None or fault == "request":
            continue
        message = _shown([records[0], record])
        # Every sample needs the model. Another service may refuse only a few.
        if _MODEL_SDK.search(record.origin) and (halt := halt_for(fault, "The provider", message)):
            return halt
        outage = outage or Outage(message)
    return outage


def _shown(records: Iterable[ErrorRecord]) -> str:
    lines = dict.fromkeys(clip(redact(record.headline), 300) for record in records)
    return ", from ".join(lines)


def _fault(record: ErrorRecord) -> Fault | None:
    if _WEB_FRAMEWORK.search(record.origin) or _wraps_a_bug(record) or _is_from_mock(record):
        return None
    message = record.message[:_MESSAGE_CHARACTERS]
    if _lost_connection(record, message):
        return "transient"
    status, from_sdk = _status(record, message), _MODEL_SDK.search(record.origin)
    if status is None or (not from_sdk and (status < 400 or status == 409)):
        return None
    return classify(status, f"{message} {record.codes}")


def _wraps_a_bug(record: ErrorRecord) -> bool:
    """The SDKs and LiteLLM give this name to whatever goes wrong as they send a request."""
    return "APIConnectionError" in record.names and bool(record.cause and record.cause.is_a(_BUG))


def _is_from_mock(record: ErrorRecord) -> bool:
    """A mocked tool that raises an error itself is testing how the agent copes."""
    stack = record.stack
    by_mock = len(stack) > 1 and stack[-2].file.endswith("/noslip/agents/tools.py")
    return by_mock and "raise " in stack[-1].source


def _lost_connection(record: ErrorRecord, message: str) -> bool:
    if "BrokenPipeError" in record.names:  # a ConnectionError, but also from a child process
        return waits_on_network(record.stack)
    if _names_connection(record, message) or (not record.status and _CODE.search(record.codes)):
        return True
    if record.is_a(_TIMEOUT) and _timed_out_on_network(record, message):
        return True
    from_http_client = record.origin.startswith(("httpx", "requests", "urllib3"))
    if from_http_client and record.name in _HTTP_CLIENT_ERRORS:
        return True
    if record.headline == "TypeError: fetch failed":  # also for a bad address, which a cause names
        return record.cause is None
    if record.is_a(_BUG) or record.status:
        return False
    if _QUOTED_FAILURE.search(message):
        return True
    line = _unquoted_line(record, message)
    in_words = not record.names or record.is_a(_DATABASE)
    return bool(
        _ERRNO.search(line) or _CODE.search(line) or (in_words and _CONNECTION_WORDS.search(line))
    )


def _names_connection(record: ErrorRecord, message: str) -> bool:
    names = [name for name in record.names if _CONNECTION.search(name)]
    if not names or not all(map(_AMBIGUOUS.search, names)):
        return bool(names)
    if record.stack:
        by_library = not is_user_file(record.stack[-1].file)
    else:  # Node's, or one that was never raised
        by_library = "node_modules" in record.origin or ":" not in (record.origin or ":")
    text = " ".join([*names, message])
    return by_library or bool(_TECHNICAL.search(text) or _CONNECTION_WORDS.search(text))


def _unquoted_line(record: ErrorRecord, message: str) -> str:
    line = message.partition("\n")[0]
    return _QUOTED.sub("", line) if record.names else line


def _timed_out_on_network(record: ErrorRecord, message: str) -> bool:
    """A timeout does not name its cause, but the call that it interrupted does."""
    if _SOCKET_TIMEOUT.fullmatch(message):
        return True
    if record.cause and "CancelledError" in record.cause.names and (stack := record.cause.stack):
        metered = stack[-1].file.endswith("/noslip/agents/metering/clients.py")
        return metered or waits_on_network(stack)
    return waits_on_network(record.stack) or "undici" in record.origin  # Node's fetch


def _status(record: ErrorRecord, message: str) -> int | None:
    names = [*record.names, *_AWS_CODE.findall(message)[:1]]
    from_sdk = _MODEL_SDK.search(record.origin)
    from_provider = from_sdk or _CLOUD_SDK.search(record.origin)
    kinds = _STATUS_OF_CLASS | ({401: _BAD_KEY} if from_provider else {})
    named = (status for status, kind in kinds.items() if any(map(kind.search, names)))
    if record.status == 400:  # which is how much of AWS throttles, or refuses a key
        return next(named, 400)
    if record.status or record.is_a(_BUG):
        return record.status
    if grpc := _GRPC.search(message):
        return None if "larger than max" in message else _STATUS_OF_GRPC.get(grpc[1])
    line = message.partition("\n")[0]
    leading = _LEADING_STATUS.match(line) if from_provider or record.is_a(_CLIENTS_CLASS) else None
    if found := leading or _STATUS_WORDS.search(_unquoted_line(record, message)):
        return int(found[found.lastindex or 0])
    if status := next(named, None) or _STATUS_OF_PHRASE.get(line):
        return status
    # Without a status of their own, these came in the middle of a stream.
    return 200 if from_sdk and record.name in ("APIError", "APIStatusError") else None
