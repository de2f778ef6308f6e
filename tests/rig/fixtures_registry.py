"""A real registry that asks for a password."""

import base64
import contextlib
import json
import re
import secrets

import pytest

from .process import run


class Registry:
    USER = "builder"
    PASSWORD = "s3cret:?>~ ü"  # needs both of base64url's own digits

    def __init__(self, engine):
        self.engine = engine
        self.dir = engine.dir / "registry"
        self.dir.mkdir()
        run("htpasswd", "-Bci", self.dir / "users", self.USER, input=self.PASSWORD)
        self.port = engine.free_port()
        self.host = f"127.0.0.1:{self.port}"
        self.write_config(self.dir, self.login())

    @contextlib.contextmanager
    def served_to(self, engine, port):
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.dir / "data")}},
            "http": {"addr": f"127.0.0.1:{port}"},
            "auth": {"htpasswd": {"realm": "test", "path": str(self.dir / "users")}},
        }
        path = engine.dir / "registry.yml"
        path.write_text(json.dumps(settings))
        with engine.serve("docker-registry", "serve", path, port=port):
            yield f"127.0.0.1:{port}"

    def login(self, host=None, password=PASSWORD):
        """What `docker login` puts in config.json."""
        auth = base64.b64encode(f"{self.USER}:{password}".encode()).decode()
        return {"auths": {host or self.host: {"auth": auth}}}

    @staticmethod
    def write_config(directory, config):
        directory.mkdir(exist_ok=True)
        (directory / "config.json").write_text(json.dumps(config))

    def publish(self, name, script):
        """Pushes busybox as `script` leaves it, takes it off the engine, and returns its digest."""
        image = self.engine.derive_image(f"{self.host}/{name}", script)
        pushed = self.engine.docker("--config", self.dir, "push", image).stdout
        self.engine.docker("rmi", image)
        return re.search(r"sha256:\w{64}", pushed)[0]

    @staticmethod
    def new_name():
        return f"team/r{secrets.token_hex(4)}"


@pytest.fixture(scope="session")
def registry(engine):
    made = Registry(engine)
    with made.served_to(engine, made.port):
        yield made
