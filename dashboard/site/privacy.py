"""Keeps the machines' paths off a public site. Failures, conditions and notes all quote them."""

import json
import re

# A folder's name may hold spaces, so a path is taken to run on to the last word with a slash in it.
LOCAL_PATH = re.compile(
    r"""(?: file:// | (?<![\w./~<)\]]) | (?<=-[IL]) )
        (?: ~[\w.-]*/ | /(?!v\d+/|api/|dev/|proc/|sys/) [\w.@+-]+ / )
        (?: .*/ )?
        (?: (?P<file> [\w+-]+ (?:\.[\w+-]+)* \.(?:[a-z]{1,4}\d?|safetensors) (?![\w-]) )
          | [^\s'",;:)\]]* )""",
    re.VERBOSE,
)
HOME = re.compile(r"/(home|Users)/[^/]*$")
JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')


def without_paths(text: str) -> str:
    """Of a file, the name stays. Of a folder nothing does, since it may be a person's."""
    return LOCAL_PATH.sub(lambda m: f"…/{m['file']}" if m["file"] and not HOME.search(m[0]) else "…", text)


def json_without_paths(document: str) -> str:
    def cleaned(string: re.Match[str]) -> str:
        return json.dumps(without_paths(json.loads(string[0]))) if "/" in string[0] else string[0]

    return JSON_STRING.sub(cleaned, document)
