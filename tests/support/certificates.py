"""Makes certificates with the openssl command."""

import subprocess
import time

NEW_KEY = ["req", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]

# Of OpenSSL 3.0's commands, only `ca` takes any dates.
SIGNING = """
[ca]
default_ca = ours
[ours]
database = issued
new_certs_dir = .
rand_serial = yes
default_md = sha256
copy_extensions = copy
policy = any
[any]
commonName = supplied
"""


class Authority:
    def __init__(self, folder, name, days=(-1, 2)):
        """`days` are the start and the end of a certificate's validity, counted from now."""
        self._folder = folder
        (folder / "signing.cnf").write_text(SIGNING)
        signer = ["-selfsign", "-keyfile", f"{name}.key"]
        self.cert, self._key = self._make(name, days, signer, "basicConstraints=critical,CA:TRUE")

    def issue(self, name, days=(-1, 2)):
        """Returns the paths of a certificate for this machine, and of its key."""
        signer = ["-cert", self.cert, "-keyfile", self._key]
        return self._make(name, days, signer, "subjectAltName=DNS:localhost,IP:127.0.0.1")

    def _make(self, name, days, signer, extension):
        cert, key = str(self._folder / f"{name}.crt"), str(self._folder / f"{name}.key")
        (self._folder / "issued").write_text("")
        start, end = (
            time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + day * 86400)) for day in days
        )
        wanted = ["-subj", f"/CN={name}", "-addext", extension]
        self._openssl(*NEW_KEY, *wanted, "-keyout", key, "-out", "request")
        signing = ["ca", "-batch", "-notext", "-config", "signing.cnf", *signer]
        self._openssl(
            *signing, "-startdate", start, "-enddate", end, "-in", "request", "-out", cert
        )
        return cert, key

    def _openssl(self, *arguments):
        subprocess.run(["openssl", *arguments], cwd=self._folder, check=True, capture_output=True)
