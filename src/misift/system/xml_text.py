"""Text in XML, which cannot represent most control characters. They are escaped as in Office Open XML: _x000B_."""

import re

ILLEGAL_CHARACTERS = "[\x00-\x08\x0b-\x1f\ufffe\uffff]"  # parsers also turn a carriage return into a line feed


def escape_xml_text(text: str) -> str:
    return re.sub(ILLEGAL_CHARACTERS, lambda match: f"_x{ord(match[0]):04X}_", text)


def unescape_xml_text(text: str) -> str:
    return re.sub("_x(00[01][0-9A-F]|FFF[EF])_", lambda match: chr(int(match[1], 16)), text)
