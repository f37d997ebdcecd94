"""Errors whose messages are meant for users."""

import re

CREDENTIAL_PARAMETERS = (
    r"x-amz-[\w-]+|x-goog-[\w-]+|awsaccesskeyid|googleaccessid|signature|expires|key-pair-id|policy|"  # S3 and GCS
    r"sig|s[etpvr]|s[kp]\w{1,3}|s[rs]t?|(?:access_)?token"  # Azure and others
)
URL_PATTERN = re.compile(r"\w+:/[^\s'\"]+")


def redact_credentials(text: str) -> str:
    """`text` without the passwords and the signature parameters of its URLs."""
    return URL_PATTERN.sub(_redact_url, text) if "?" in text or "@" in text else text


def _redact_url(match: re.Match[str]) -> str:
    address, _, query = match[0].partition("?")
    address = re.sub(r"(?<=://)[^/@:]*:[^/@]*@", "", address)
    if not re.search(r"(?i)(^|&)[\w-]*(sig|signature|token)=", query):
        return f"{address}?{query}" if query else address
    kept = [item for item in query.split("&") if not re.match(rf"(?i)({CREDENTIAL_PARAMETERS})=", item)]
    return f"{address}?{'&'.join(kept)}" if kept else address


class InputError(ValueError):
    """Invalid input or usage. The message names the cause and the remedy; commands exit with status 2."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_credentials(message))


class DownloadError(InputError):
    """A network read failed. Tasks retry on it."""
