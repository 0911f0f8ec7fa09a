"""BRIDGE_URL=http://127.0.0.1:8080 BRIDGE_TOKEN=… python producer.py QUEUE CLASS ARGS_JSON"""

import json
import os
import sys

from bridge_client import Client

queue, class_name, args = sys.argv[1:]

with Client(os.environ["BRIDGE_URL"], token=os.environ.get("BRIDGE_TOKEN")) as client:
    print(client.enqueue(class_name, json.loads(args), queue=queue).id)
