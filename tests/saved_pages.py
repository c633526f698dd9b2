"""Reads the data that an HTML file holds."""

import base64
import gzip
import json
import re


def data_of(path):
    return json.loads(gzip.decompress(base64.b64decode(re.search('id="saved">([^<]*)', path.read_text())[1])))
