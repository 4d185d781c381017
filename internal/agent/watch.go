package agent

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"
)

const (
	// fileSettle is how long a file must stay the same before it is read.
	fileSettle = 200 * time.Millisecond
	// writerPatience is how long an unchanging file may be held open for writing before it is read anyway.
	writerPatience = 10 * time.Second
	// filePollEvery covers what the directory's notices miss: a change behind a symlink that leads
	// elsewhere, a directory that was replaced, a network file system.
	filePollEvery = time.Second
)

// stamp tells one version of a file from another. That of a missing file is zero.
type stamp struct {
	device, inode uint64
	size          int64
	changed       unix.Timespec
}

func stampOf(path string) stamp {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return stamp{}
	}
	return stamp{device: stat.Dev, inode: stat.Ino, size: stat.Size, changed: stat.Ctim}
}

// watchFile calls changed whenever the file at path has settled on a version other than the last.
// Notices only say when to look, so it does not matter how the file was replaced.
func watchFile(ctx context.Context, log *slog.Logger, path string, last stamp, changed func()) {
	var (
		notices  <-chan fsnotify.Event
		overflow <-chan error
	)
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		defer watcher.Close()
		notices, overflow, err = watcher.Events, watcher.Errors, watcher.Add(filepath.Dir(path))
	}
	if err != nil {
		log.Warn("no notice of changes to the config; looking each second", "error", err)
	}

	seen, since := last, time.Now()
	timer := time.NewTimer(0)
	for {
		select {
		case <-notices:
		case <-overflow:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
		if now := stampOf(path); now != seen {
			seen, since = now, time.Now()
		}
		switch quiet := time.Since(since); {
		case seen == last:
			timer.Reset(filePollEvery)
		case quiet < fileSettle:
			timer.Reset(fileSettle - quiet)
		case quiet < writerPatience && openForWriting(path):
			timer.Reset(fileSettle)
		default:
			last = seen
			changed()
			timer.Reset(filePollEvery)
		}
	}
}

// openForWriting reports whether a writer has yet to close the file, since the first half of a
// config is often a valid one. The kernel refuses a read lease on such a file. Where leases cannot
// be had at all, the answer is no.
func openForWriting(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	return errors.Is(err, unix.EAGAIN)
}
