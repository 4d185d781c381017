package lab

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// SetOffloads switches an interface's checksum, scatter-gather, segmentation and receive offloads.
// A new veth has all but GRO on; with GRO on, it also receives what its peer sends by XDP_TX.
func (n *Namespace) SetOffloads(name string, on bool) error {
	return n.Do(func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open a socket for ethtool: %w", err)
		}
		defer unix.Close(fd)
		for _, command := range []uint32{
			unix.ETHTOOL_SRXCSUM, unix.ETHTOOL_STXCSUM, unix.ETHTOOL_SSG,
			unix.ETHTOOL_STSO, unix.ETHTOOL_SGSO, unix.ETHTOOL_SGRO,
		} {
			if err := ethtoolSwitch(fd, name, command, on); err != nil {
				return fmt.Errorf("ethtool command %#x on %s: %w", command, name, err)
			}
		}
		return nil
	})
}

func ethtoolSwitch(fd int, name string, command uint32, on bool) error {
	type ethtoolValue struct{ command, data uint32 }
	request := struct {
		name  [unix.IFNAMSIZ]byte
		value *ethtoolValue
		_     [16]byte
	}{value: &ethtoolValue{command: command}}
	copy(request.name[:unix.IFNAMSIZ-1], name)
	if on {
		request.value.data = 1
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	if errno != 0 {
		return errno
	}
	return nil
}
