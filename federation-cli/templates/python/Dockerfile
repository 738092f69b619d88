# Copy the wheel of federation-sdk into this folder first. It has fedctl inside.
FROM python:3.13-slim
COPY federation_sdk-*.whl /tmp/
RUN pip install --no-cache-dir /tmp/federation_sdk-*.whl
WORKDIR /app
COPY *.py ./
USER 65534
CMD ["fedctl", "work", "--app", "--", "python", "pipeline.py"]
