package agent

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// watched returns the file's content at each change that watchFile reports.
func watched(t *testing.T, path string) (next func() string) {
	t.Helper()
	contents, last := make(chan string, 16), stampOf(path)
	t.Cleanup(startTask(func(ctx context.Context) {
		watchFile(ctx, slog.New(slog.DiscardHandler), path, last, func() {
			content, _ := os.ReadFile(path)
			contents <- string(content)
		})
	}).stop)
	return func() string {
		select {
		case content := <-contents:
			return content
		case <-time.After(time.Minute):
			return "no change was reported"
		}
	}
}

func TestO5HalfWrittenFileIsNotReadUntilItsWriterClosesIt(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "meshd.yaml")
	next := watched(t, path)

	file, err := os.Create(path)
	check(t, err)
	_, err = file.WriteString("first half, ")
	check(t, err)
	time.Sleep(3 * fileSettle)
	_, err = file.WriteString("second half")
	check(t, err)
	check(t, file.Close())

	if got := next(); got != "first half, second half" {
		t.Errorf("read %q", got)
	}
}

func TestO5WatchOutlivesItsDirectory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, "meshd.yaml")
	check(t, os.WriteFile(path, []byte("old"), 0o600))
	next := watched(t, path)

	check(t, os.RemoveAll(dir))
	if got := next(); got != "" {
		t.Fatalf("read %q from a missing file", got)
	}
	check(t, os.Mkdir(dir, 0o700))
	check(t, os.WriteFile(path, []byte("new"), 0o600))
	if got := next(); got != "new" {
		t.Errorf("read %q", got)
	}
}
