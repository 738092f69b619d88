# Copy the tarball of federation-sdk into this folder first. It has fedctl inside.
FROM node:22-slim
# fedctl verifies servers with the system's authorities, and fires schedules by its time zones.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tzdata && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY package.json federation-sdk-*.tgz ./
RUN npm pkg delete dependencies.federation-sdk && npm install --omit=dev ./federation-sdk-*.tgz
COPY *.js ./
USER 65534
CMD ["node_modules/.bin/fedctl", "work", "--app", "--", "node", "main.js"]
