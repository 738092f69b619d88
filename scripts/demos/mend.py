"""For the OCR demo: does through the dashboard's API what "Edit and replay" does on its page.
It takes the sign-in link, and fails unless all seven receipts are then read."""
import json, sys, time, urllib.request

root, token = sys.argv[1].split("/sign-in?token=")
client = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def api(path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"{root}/api/v1/{path}", data, {"Authorization": f"Bearer {token}"})
    return json.load(client.open(request, timeout=90))


def receipts(dead):
    return next((it for it in dead["causes"] if '"english"' in it["sample"]["error"] and it["count"] == 7), None)


# The ledger learns of a death a moment before the dead-letter queue has the job.
deadline = time.monotonic() + 300
while not (cause := receipts(dead := api("dead/ocr"))) and time.monotonic() < deadline:
    time.sleep(0.5)
if not cause:
    sys.exit(f"The dashboard does not show the seven receipts: {dead['causes']}")

order = {"snapshot": dead["snapshot"], "group": cause["group"], "set": ["language=eng"], "trial": True}
print("POST /api/v1/dead/ocr/replay", json.dumps(order), flush=True)
action, shown = api("dead/ocr/replay", order), None
while action["phase"] != "ended" and time.monotonic() < deadline:
    time.sleep(0.5)
    action = api(f"actions/{action['id']}")
    if action["summary"] != shown:
        print(shown := action["summary"], flush=True)
if action["succeeded"] != 7:
    sys.exit(f"Not all receipts were read: {action}")
