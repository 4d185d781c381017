//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

// nobody runs PostgreSQL, which refuses to be root.
const nobody = 65534

// postgres is a running server with an empty database.
type postgres struct {
	pair        *lab.Pair
	bin, script string
}

func startPostgres(t *testing.T) postgres {
	t.Helper()
	installed, err := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if err != nil || len(installed) == 0 {
		t.Fatal("PostgreSQL is missing: apt-get install postgresql")
	}
	dir := scratchDir(t)
	labtest.Check(t, os.Chown(dir, nobody, nobody))
	db := postgres{labtest.Pair(t, lab.Veth), filepath.Dir(installed[0]), filepath.Join(dir, "query.sql")}
	unprivileged := func(name string, args ...string) *exec.Cmd {
		cmd := command(t, filepath.Join(db.bin, name), args...)
		cmd.Dir = dir
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		return cmd
	}

	mustRun(t, db.pair.Server, unprivileged("initdb", "--no-sync", "--username=postgres", "data"))
	labtest.Check(t, os.WriteFile(filepath.Join(dir, "data/pg_hba.conf"), []byte("host all all samenet trust\n"), 0))
	labtest.Check(t, os.WriteFile(db.script, []byte("SELECT 1;\n"), 0o600))
	serve(t, db.pair, "5432", unprivileged("postgres", "-D", "data", "-h", lab.ServerIPv4, "-k", ""))
	labtest.Eventually(t, "PostgreSQL to answer", func() bool { return db.bench(t, 1, 1) == nil })
	return db
}

// bench has each of pgbench's clients make the given number of queries on a connection of its own.
func (db postgres) bench(t *testing.T, clients, queries int) error {
	output, err := db.pair.Client.Run(command(t, filepath.Join(db.bin, "pgbench"),
		"--host", lab.ServerIPv4, "--username", "postgres", "--no-vacuum", "--file", db.script,
		"--client", strconv.Itoa(clients), "--transactions", strconv.Itoa(queries), "postgres"))
	if err != nil {
		return fmt.Errorf("pgbench: %w\n%s", err, output)
	}
	return nil
}

func (db postgres) guard(t *testing.T, guard string) *lab.Daemon {
	t.Helper()
	d := labtest.Daemon(t, db.pair.Client, `
rules:
  - name: db
    protocol: request-reply
    outbound: {to: "10.0.0.2:5432"}
    `+guard)
	// A daemon that was killed would leave its rules to the next subtest.
	t.Cleanup(func() { labtest.Check(t, d.Stop(syscall.SIGTERM)) })
	return d
}

func TestPgbench(t *testing.T) {
	db := startPostgres(t)

	t.Run("a bulkhead refuses the excess and frees every slot", func(t *testing.T) {
		d := db.guard(t, "bulkhead: {max_connections: 5}")
		if err := db.bench(t, 8, 10); err == nil || !strings.Contains(err.Error(), "Connection refused") {
			t.Fatalf("8 clients at a bulkhead of 5: got %v, want a refused connection", err)
		}
		labtest.Eventually(t, "the slots to be free", func() bool {
			return labtest.Metric(t, d, "meshd_bulkhead_slots") == 0
		})
		// The fifth slot is for the connection that pgbench closes just before it opens these.
		labtest.Check(t, db.bench(t, 4, 100))
		if got := labtest.Metric(t, d, "meshd_refused_total", "reason=bulkhead"); got != 1 {
			t.Errorf("%v refusals, want the 1 at which pgbench gave up", got)
		}
	})

	t.Run("a queue paces queries on pooled connections and fails none", func(t *testing.T) {
		d := db.guard(t, "limits: [{leaky_bucket: {rate: 200/s, capacity: 50}}]")
		start := time.Now()
		labtest.Check(t, db.bench(t, 4, 50))
		if took := time.Since(start); took < time.Second {
			t.Errorf("200 queries at 200/s took only %v", took)
		}
		if got := labtest.Metric(t, d, "meshd_admitted_total"); got < 200 || got > 220 {
			t.Errorf("%v requests, want 200 and a few for each connection's start and end", got)
		}
	})

	t.Run("an empty bucket resets the next query", func(t *testing.T) {
		d := db.guard(t, "limits: [{token_bucket: {rate: 1/h, capacity: 50}}]")
		if err := db.bench(t, 1, 100); err == nil || !strings.Contains(err.Error(), "aborted") {
			t.Fatalf("100 queries against 50 tokens: got %v, want an aborted client", err)
		}
		if got := labtest.Metric(t, d, "meshd_admitted_total"); got != 50 {
			t.Errorf("%v requests admitted, want 50", got)
		}
	})
}
