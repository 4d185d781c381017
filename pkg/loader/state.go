package loader

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Facts are numbers kept beside the pins. bpffs takes no regular files, so each is a symbolic link
// whose target is the number.
const (
	factVersion = "version" // StateVersion; there only while the set of maps is whole
	factNetns   = "netns"   // the cookie of the network namespace that the hooks are in
	factMade    = "made"    // how many of the path's last elements meshd created
	factHandle  = "clsact"  // the handle of meshd's filters; there once clsact is in use
)

func (d *pinDir) fact(name string) (value uint64, ok bool) {
	target, err := os.Readlink(d.statePath(name))
	if err != nil {
		return 0, false
	}
	value, err = strconv.ParseUint(target, 10, 64)
	return value, err == nil
}

// record stores a fact, unless it is there already.
func (d *pinDir) record(name string, value uint64) error {
	err := os.Symlink(strconv.FormatUint(value, 10), d.statePath(name))
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return d.unusable(err)
	}
	return nil
}

// claim readies a locked directory for Load, and reports whether it holds a data plane to adopt.
func (d *pinDir) claim() (adopted bool, err error) {
	if adopted, err = d.adoptable(); err != nil {
		return false, err
	}
	if !adopted && exists(d.statePath()) {
		// An agent died while it made or removed the pins.
		if err := errors.Join(d.empty(), os.RemoveAll(d.statePath(factNetns))); err != nil {
			return false, err
		}
	}
	if err := os.MkdirAll(d.statePath(linksDir), 0o700); err != nil {
		return false, d.unusable(err)
	}
	cookie, err := netnsCookie()
	if err != nil {
		return false, err
	}
	return adopted, errors.Join(d.record(factMade, uint64(d.made)), d.record(factNetns, cookie))
}

// adoptable reports whether a whole data plane is pinned, and fails if it is one that this agent
// must not take over.
func (d *pinDir) adoptable() (bool, error) {
	detach := "run: meshd detach --pin-dir " + d.path
	unknown := &problem{
		what: fmt.Sprintf("%s holds pins of an unknown state version, and this meshd reads version %d", d.path, StateVersion),
		fix:  "to drop them and their counts, " + detach,
	}
	if !exists(d.statePath()) {
		paths, err := d.pinnedMaps()
		if len(paths) > 0 {
			return false, unknown
		}
		return false, err
	}
	if !exists(d.statePath(factVersion)) {
		return false, nil
	}
	if version, ok := d.fact(factVersion); version != StateVersion {
		if ok {
			unknown.what = fmt.Sprintf("%s holds pins of state version %d, and this meshd reads version %d", d.path, version, StateVersion)
		}
		return false, unknown
	}
	if d.foreign() {
		return false, &problem{
			what: d.path + " belongs to another network namespace",
			fix:  "give each namespace its own pin_dir, or " + detach,
		}
	}
	return true, nil
}

// foreign reports whether the hooks are known to be in another network namespace than the caller.
func (d *pinDir) foreign() bool {
	theirs, ok := d.fact(factNetns)
	ours, err := netnsCookie()
	return ok && err == nil && theirs != ours
}

// filterHandle tells this directory's clsact filters from those of any other meshd. It comes from the
// path, so that they can be found even after the directory is deleted.
func (d *pinDir) filterHandle() uint32 {
	if handle, ok := d.fact(factHandle); ok {
		return uint32(handle)
	}
	return crc32.ChecksumIEEE([]byte(d.path))>>2 | 1<<30
}

// usesClsact reports whether TC hooks are filters rather than tcx links.
func (d *pinDir) usesClsact() bool {
	return exists(d.statePath(factHandle)) || !haveTCX()
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// netnsCookie names the caller's network namespace. Unlike an inode number, it is never used again.
func netnsCookie() (uint64, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("identify the network namespace: %w", err)
	}
	defer unix.Close(fd)
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err != nil {
		return 0, lacking("cannot identify network namespaces", err)
	}
	return cookie, nil
}
