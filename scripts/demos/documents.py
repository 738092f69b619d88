"""For the OCR demo: `jobs FOLDER` prints a payload for each document, and `texts FOLDER` what was read."""
import json, os, pathlib, sys, uuid

action, folder = sys.argv[1], pathlib.Path(sys.argv[2])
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
