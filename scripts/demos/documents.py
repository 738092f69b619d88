"""For the OCR demo: `jobs FOLDER` prints a payload for each document, `progress FOLDER` how far
the batch is, and `texts FOLDER` what was read."""
import json, os, pathlib, subprocess, sys, uuid


def fedctl(*arguments):
    output = subprocess.check_output(["fedctl", *arguments, "--json"])
    return [json.loads(line) for line in output.splitlines()]


action, folder = sys.argv[1], pathlib.Path(sys.argv[2])
if action == "progress":
    [batch] = fedctl("batch", "status", "scans")
    running = [job["progress"] for worker in fedctl("workers") for job in worker["jobs"]]
    pages = [f"; on page {it['done'] + 1} of {it['total']}" for it in running if it and it["done"] < it["total"]]
    print(f"{batch['done']} read, {batch['dead']} dead, {batch['pending']} to go", *pages, sep="")
    sys.exit()

extensions = {".pdf", ".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jp2", ".webp", ".gif", ".bmp", ".pbm", ".pgm", ".ppm"}
documents = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in extensions and path.is_file())
if not documents:
    sys.exit(f"{folder} has no PDF or image file")


def printable(text):
    return "".join(c if c.isprintable() else " " for c in text)


for path in documents:
    job_id = uuid.uuid5(uuid.NAMESPACE_URL, f"federation:ocr.jobs/{path}")
    output = pathlib.Path(os.environ.get("OCR_OUTPUT_DIR", ""), f"{job_id}.txt")
    if action == "jobs":
        print(json.dumps({"path": str(path)}))
    elif output.exists():
        text = output.read_text()
        lines = [line for line in text.splitlines() if line.strip()]
        print(f"\n{printable(path.name)} -> {output.name} ({len(text.split())} words)")
        print(*("  | " + printable(line) for line in lines[:5]), sep="\n")
