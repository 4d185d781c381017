package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

const (
	systemBPFFS = "/sys/fs/bpf"

	// lockPatience covers an agent that was just killed and is still closing its files.
	lockPatience = 500 * time.Millisecond
	lockRetry    = 10 * time.Millisecond
)

var errLocked = errors.New("the directory is locked")

// pinDir is a directory on bpffs, which may hold other people's files too. These are meshd's:
//
//	meshd_*                           the maps
//	meshd-state/links/INDEX-PROGRAM   tcx and XDP links
//	meshd-state/qdiscs/INDEX          interfaces whose clsact qdisc meshd made
//	meshd-state/staged/               maps about to be renamed into place
//	meshd-state/FACT                  see state.go
//
// Detach must understand every version, so this layout does not change with StateVersion.
type pinDir struct {
	path string
	file *os.File // holds the lock
	made int      // how many of the path's last elements this process created
}

func newPinDir(path string) (*pinDir, error) {
	if path == "" {
		return nil, errors.New("pin_dir is empty; name a directory on bpffs, such as /sys/fs/bpf/meshd")
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("pin_dir %s: %w", path, err)
	}
	return &pinDir{path: abs}, nil
}

// makePinDir returns the directory, existing and locked.
func makePinDir(path string) (*pinDir, error) {
	d, err := newPinDir(path)
	if err != nil {
		return nil, err
	}
	if d.needsMount() {
		const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
		if err := unix.Mount("bpf", systemBPFFS, "bpf", flags, "mode=0700"); err != nil {
			return nil, cannotMount(err)
		}
	}
	if err := d.checkFilesystem(); err != nil {
		return nil, err
	}
	for {
		_, d.made = d.nearestExisting()
		if err := os.MkdirAll(d.path, 0o700); err != nil {
			return nil, d.unusable(err)
		}
		switch err := d.lock(); {
		case err == nil:
			return d, nil
		case errors.Is(err, errLocked):
			return nil, fmt.Errorf("another agent is running on %s; stop it first, or give this one its own pin_dir", d.path)
		case !errors.Is(err, fs.ErrNotExist): // An agent on its way out may have removed it.
			return nil, err
		}
	}
}

// nearestExisting returns the path or its closest ancestor that exists, and how far up that is.
func (d *pinDir) nearestExisting() (path string, levels int) {
	for path = d.path; ; path, levels = filepath.Dir(path), levels+1 {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return path, levels
		}
	}
}

// needsMount reports whether the directory lies under the usual mount point, and that is still bare.
func (d *pinDir) needsMount() bool {
	var stat unix.Statfs_t
	existing, _ := d.nearestExisting()
	return existing == systemBPFFS && unix.Statfs(existing, &stat) == nil && stat.Type == unix.SYSFS_MAGIC
}

func cannotMount(cause error) error {
	return &problem{
		"no BPF file system is mounted at " + systemBPFFS + ", and meshd may not mount one",
		"run: mount -t bpf bpf " + systemBPFFS,
		cause,
	}
}

func (d *pinDir) checkFilesystem() error {
	var stat unix.Statfs_t
	existing, _ := d.nearestExisting()
	if err := unix.Statfs(existing, &stat); err != nil {
		return d.unusable(err)
	}
	if stat.Type != unix.BPF_FS_MAGIC {
		return &problem{
			what: "pin_dir " + d.path + " is not on a BPF file system",
			fix:  "choose a directory under " + systemBPFFS + ", or mount one there with mount -t bpf",
		}
	}
	return nil
}

func (d *pinDir) unusable(err error) error {
	fix := "name a directory on a BPF file system that this user may write to"
	if errors.Is(err, unix.EPERM) && strings.Contains(d.path, ".") {
		fix = "a BPF file system allows no dot in a name"
	}
	return &problem{fmt.Sprintf("pin_dir %s cannot be used (%v)", d.path, err), fix, err}
}

// lock takes an flock on the directory, which the kernel frees however the process ends.
func (d *pinDir) lock() error {
	file, err := os.OpenFile(d.path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return d.unusable(err)
	}
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(lockRetry) {
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			break
		}
		if time.Now().After(deadline) {
			return errors.Join(errLocked, file.Close())
		}
	}
	var stat unix.Stat_t
	if err == nil {
		err = unix.Fstat(int(file.Fd()), &stat)
	}
	if err == nil && stat.Nlink == 0 {
		err = fs.ErrNotExist // The last holder removed it.
	}
	if err != nil {
		return errors.Join(d.unusable(err), file.Close())
	}
	d.file = file
	return nil
}

// unlock is explicit because a child process shares the lock between its fork and its exec.
func (d *pinDir) unlock() error {
	return errors.Join(unix.Flock(int(d.file.Fd()), unix.LOCK_UN), d.file.Close())
}

func (d *pinDir) mapPath(name string) string { return filepath.Join(d.path, name) }

func (d *pinDir) statePath(elements ...string) string {
	return filepath.Join(d.path, "meshd-state", filepath.Join(elements...))
}

// names lists a directory, which counts as empty if it is missing.
func names(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	list := make([]string, len(entries))
	for i, entry := range entries {
		list[i] = entry.Name()
	}
	return list, nil
}

// pinnedMaps returns the paths of meshd's maps. A file that merely has such a name is not among them.
func (d *pinDir) pinnedMaps() ([]string, error) {
	all, err := names(d.path)
	if err != nil {
		return nil, d.unusable(err)
	}
	var paths []string
	for _, name := range all {
		if strings.HasPrefix(name, mapPrefix) && holdsOwnMap(d.mapPath(name)) {
			paths = append(paths, d.mapPath(name))
		}
	}
	return paths, nil
}

func holdsOwnMap(path string) bool {
	m, err := ebpf.LoadPinnedMap(path, nil)
	if err != nil {
		return false
	}
	defer m.Close()
	info, err := m.Info()
	return err == nil && strings.HasPrefix(info.Name, mapPrefix)
}

// empty removes the hooks and maps. The version goes first, so that if this is cut short the next
// agent finishes the job and does not adopt half of the maps.
func (d *pinDir) empty() error {
	if err := os.RemoveAll(d.statePath(factVersion)); err != nil {
		return d.unusable(err)
	}
	if err := d.unhook(); err != nil {
		return err
	}
	paths, err := d.pinnedMaps()
	for _, path := range paths {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}

// remove takes away all that is meshd's, and the directories that it made unless others use them.
func (d *pinDir) remove() error {
	made, _ := d.fact(factMade)
	if err := d.empty(); err != nil {
		return err
	}
	if err := os.RemoveAll(d.statePath()); err != nil {
		return err
	}
	for path := d.path; made > 0 && unix.Rmdir(path) == nil; made-- {
		path = filepath.Dir(path)
	}
	return nil
}
