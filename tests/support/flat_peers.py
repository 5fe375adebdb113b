"""Real Canal and real Maxwell, run beside Tailrace on a MySQL 5.7 of the test's own."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support import maven
from tests.support.cluster import wait_for

HERE = Path(__file__).parent
PARTITIONS = 1009
"""Of an imagined topic. For databases named `keyed*`, the peers write partitions and keys to `{out}.keys`."""
_JAVA = (*maven.JAVA, "-Dfile.encoding=UTF-8", f"-Dpartitions={PARTITIONS}")


def canal(server, out, zone):
    """Writes Canal's flat messages for the server's newest binlog file, as on a machine in that time zone."""
    log = server.datadir / server.position().partition(":")[0]
    classes = maven.compiled(HERE / "CanalFlat.java", maven.classpath(HERE / "canal-flat.pom.xml"))
    command = [*_JAVA, f"-Duser.timezone={zone}", "-cp", classes, "CanalFlat", str(server.port), log, out]
    done = subprocess.run(command, cwd=out.parent, capture_output=True, text=True)
    assert not done.returncode, done.stderr


@contextmanager
def maxwell(server, out, options):
    """Maxwell writes to `out` from now on. Gives a function that waits until some text is there."""
    server.sql("CREATE USER maxwell@localhost IDENTIFIED BY 'test'", "GRANT ALL ON *.* TO maxwell@localhost")
    folder, log = out.parent, out.with_suffix(".log")
    jars = maven.classpath(HERE / "maxwell.pom.xml")
    for source in ("ScriptObjectMirror.java", "MaxwellKeys.java"):
        jars = maven.compiled(HERE / source, jars)
    settings = {"host": "127.0.0.1", "port": server.port, "user": "maxwell", "password": "test", "producer": "file"}
    settings |= {"output_file": out, "bootstrapper": "sync", "custom_producer.factory": "MaxwellKeys"} | options
    command = [*_JAVA, "-Duser.timezone=UTC", "-cp", jars, "com.zendesk.maxwell.Maxwell"]
    command += [f"--{name}={value}" for name, value in settings.items()]
    with log.open("wb") as logged:
        process = subprocess.Popen(
            command, cwd=folder, stdout=logged, stderr=logged, process_group=server.process_group
        )

    def wait(text, path=out):
        wait_for(lambda: process.poll() is not None or text.encode() in path.read_bytes(), log.read_text)
        assert process.poll() is None, log.read_text()

    try:
        wait("Binlog connected", log)
        yield wait
    finally:
        process.kill()
        process.wait()
