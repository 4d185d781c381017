package cluster

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// HostID names the agent that keeps its pins in pinDir: the hostname, and a hash that tells apart
// machines cloned from one image and agents on one machine. The name lasts as long as the pins do,
// so an agent that adopts them also takes over their shares.
func HostID(pinDir string) (string, error) {
	hostname, err := os.Hostname()
	if err != nil {
		return "", fmt.Errorf("read the hostname: %w", err)
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", fmt.Errorf("identify this boot: %w", err)
	}
	namespace, err := os.Readlink("/proc/thread-self/ns/net")
	if err != nil {
		return "", fmt.Errorf("identify the network namespace: %w", err)
	}
	sum := sha256.Sum256(fmt.Appendf(boot, "%s\n%s", namespace, filepath.Clean(pinDir)))
	return fmt.Sprintf("%s-%x", hostname, sum[:6]), nil
}
