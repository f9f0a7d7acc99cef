FROM python:3.11.13-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY examples examples
COPY src src
RUN python -m venv /opt/tallystream \
    && /opt/tallystream/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11.13-slim-bookworm
COPY --from=build /opt/tallystream /opt/tallystream
RUN useradd --uid 10001 --create-home tallystream \
    && install --directory --owner tallystream /project /project/.tallystream
ENV PATH=/opt/tallystream/bin:$PATH
USER 10001
WORKDIR /project
EXPOSE 8000
ENTRYPOINT ["tallystream"]
# Serving beyond loopback needs TALLYSTREAM_SECRET.
CMD ["run", "--host", "0.0.0.0"]
