"""A package registry on loopback, from which the real pip, uv, npm and pnpm install."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.uploads = []
        self.pages = {}
        self._links, self._versions = {}, {}

    def release(self, name, version, scripts=()):
        """Publish a package for Python and for Node. In both, it holds its version as `version`."""
        wheel, file = _wheel(name, version, scripts), f"{name}-{version}-py3-none-any.whl"
        link = f'<a href="/files/{file}#sha256={hashlib.sha256(wheel).hexdigest()}">{file}</a>'
        self._links[name] = self._links.get(name, "") + link
        self.pages[f"/files/{file}"] = "application/zip", wheel
        self.pages[f"/simple/{name}/"] = "text/html", f"<!DOCTYPE html>{self._links[name]}".encode()

        tarball, path = _tarball(name, version), f"/{name}/-/{name}-{version}.tgz"
        integrity = f"sha512-{base64.b64encode(hashlib.sha512(tarball).digest()).decode()}"
        versions = self._versions.setdefault(name, {})
        versions[version] = {"name": name, "version": version}
        versions[version]["dist"] = {"tarball": self.url + path, "integrity": integrity}
        about = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        about["time"] = dict.fromkeys(versions, "2020-01-01T00:00:00.000Z")
        self.pages[path] = "application/gzip", tarball
        self.pages[f"/{name}"] = "application/json", json.dumps(about).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        kind, body = self.server.pages.get(self.path, ("text/plain", b""))
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_PUT(self):
        self.server.uploads.append(self.path)
        self.send_error(403)

    def log_message(self, *_):
        pass


def _wheel(name, version, scripts):
    about = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"version = {version!r}\n",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    if scripts:
        entries = "".join(f"{script} = {name}:version.strip\n" for script in scripts)
        files[f"{about}/entry_points.txt"] = f"[console_scripts]\n{entries}"
    files[f"{about}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{about}/RECORD"])
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return data.getvalue()


def _tarball(name, version):
    files = {"package.json": json.dumps({"name": name, "version": version}), "index.js": f"exports.version='{version}'"}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


@contextmanager
def registry():
    with Registry() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
