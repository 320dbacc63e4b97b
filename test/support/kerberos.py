"""A throwaway Kerberos realm on a free loopback port."""

import subprocess
from contextlib import contextmanager

from harness.process import HOST, environment, free_port, give_to_server, run
from harness.process import scratch_folder

REALM = "LOOKUPJOIN.TEST"
CONFIG = """
[libdefaults]
    default_realm = {realm}
    dns_lookup_kdc = false
    dns_lookup_realm = false
    dns_canonicalize_hostname = false
    qualify_shortname = ""
    rdns = false
[realms]
    {realm} = {{
        kdc = {address}
        kdc_listen = {address}
        kdc_tcp_listen = {address}
        database_name = {folder}/principals
        key_stash_file = {folder}/stash
    }}
"""


class Realm:
    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "krb5.conf"
        address = f"{HOST}:{free_port()}"
        self.config.write_text(CONFIG.format(realm=REALM, address=address, folder=folder))
        files = dict.fromkeys(("KRB5_CONFIG", "KRB5_KDC_PROFILE"), str(self.config))
        self.env = environment() | files
        run("/usr/sbin/kdb5_util", "create", "-s", "-P", "master", env=self.env)

    def keytab(self, principal):
        """Adds a principal, and returns the file of its keys."""
        path = self.folder / f"{principal.replace('/', '-')}.keytab"
        for command in ("addprinc -randkey", f"ktadd -k {path}"):
            run("/usr/sbin/kadmin.local", *command.split(), principal, env=self.env)
        give_to_server(path)
        return path

    def ticket_cache(self, principal):
        """Adds a principal, and logs in as it."""
        path = self.folder / f"{principal}.tickets"
        run("kinit", "-kt", self.keytab(principal), "-c", path, principal, env=self.env)
        give_to_server(path)
        return path


@contextmanager
def realm():
    with scratch_folder() as folder:
        started = Realm(folder)
        command = ["/usr/sbin/krb5kdc", "-n"]
        with subprocess.Popen(command, env=started.env, stderr=subprocess.PIPE) as kdc:
            try:
                kdc.stderr.readline()  # it says that it is starting once it listens
                yield started
            finally:
                kdc.kill()
