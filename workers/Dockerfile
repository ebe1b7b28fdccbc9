# Build from the repository's root. Add your agents' CLIs and tools in an image that starts FROM this.
FROM python:3.13-slim

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY taskagents /src/taskagents
COPY workers/taskagents_worker /src/workers/taskagents_worker
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[web,mcp]" flower \
    && useradd --create-home --uid 1000 taskagents

USER taskagents
WORKDIR /home/taskagents
CMD ["taskagents", "worker"]
