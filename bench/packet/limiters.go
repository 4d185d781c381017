package packet

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/meshd/meshd/gen/baseline"
	"github.com/meshd/meshd/internal/lab"
)

// limiter has a target drop all that arrives, at its own earliest hook. If the target is limited, each
// 5-tuple is metered first. So no packet goes up the stack, whatever its verdict.
type limiter struct {
	name    string
	install func(context.Context, *target) error
}

var limiters = []limiter{{"meshd", installMeshd}, {"nftables limit", installNftables}, {"iptables hashlimit", installIptables}}

// peerKeys is the size of meshd's table for a lone limit.
const peerKeys = 262144

func installMeshd(ctx context.Context, t *target) error {
	t.verdicts = t.arrivals
	if t.limited {
		daemon, err := lab.NewDaemon(t.Server, t.binary, packetBucket(metered).config()+"interfaces: ["+lab.Device+"]")
		if err != nil {
			return err
		}
		t.owned = append(t.owned, daemon)
		if err := daemon.Start(ctx); err != nil {
			return err
		}
		t.verdicts = func() (verdicts, error) {
			m, err := daemon.Metrics()
			return verdicts{uint64(m.Sum("meshd_admitted_total")), uint64(m.Sum("meshd_refused_total", "reason=token_bucket"))}, err
		}
	}

	drivers := &baseline.DriversObjects{}
	if err := baseline.LoadDriversObjects(drivers, nil); err != nil {
		return err
	}
	defer drivers.Close()
	device, err := t.Server.Link(lab.Device)
	if err != nil {
		return err
	}
	return t.Server.Do(func() error {
		drop, err := link.AttachTCX(link.TCXOptions{
			Interface: device.Attrs().Index, Program: drivers.DropTc, Attach: ebpf.AttachTCXIngress, Anchor: link.Tail(),
		})
		if err != nil {
			return fmt.Errorf("attach by tcx, which needs Linux 6.6: %w", err)
		}
		t.owned = append(t.owned, drop)
		return nil
	})
}

// arrivals counts for a program that does not.
func (t *target) arrivals() (verdicts, error) {
	device, err := t.Server.Link(lab.Device)
	if err != nil {
		return verdicts{}, err
	}
	return verdicts{admitted: device.Attrs().Statistics.RxPackets}, nil
}

func installNftables(ctx context.Context, t *target) error {
	var limit string
	if t.limited {
		limit = fmt.Sprintf("udp dport %d add @flows { ip saddr . udp sport . ip daddr . udp dport "+
			"limit rate over %d/second burst %d packets } counter drop", servicePort, meteredRate, meteredCapacity)
	}
	t.countBy(ctx, `counter packets (\d+)`, "nft", "list", "chain", "netdev", "bench", "in")
	_, err := t.run(ctx, fmt.Sprintf(`table netdev bench {
		set flows { type ipv4_addr . inet_service . ipv4_addr . inet_service; flags dynamic, timeout; timeout 1m; size %d; }
		chain in {
			type filter hook ingress device %s priority 0
			%s
			counter drop
		}
	}`, peerKeys, lab.Device, limit), "nft", "-f", "-")
	return err
}

func installIptables(ctx context.Context, t *target) error {
	var limit string
	if t.limited {
		limit = fmt.Sprintf("-A PREROUTING -i %s -p udp --dport %d -m hashlimit --hashlimit-name flows "+
			"--hashlimit-mode srcip,srcport,dstip,dstport --hashlimit-above %d/second --hashlimit-burst %d "+
			"--hashlimit-htable-size %[5]d --hashlimit-htable-max %[5]d --hashlimit-htable-expire 60000 -j DROP\n",
			lab.Device, servicePort, meteredRate, meteredCapacity, peerKeys)
	}
	t.countBy(ctx, `\[(\d+):\d+\] -A`, "iptables-save", "--counters", "--table", "raw")
	_, err := t.run(ctx, "*raw\n"+limit+"-A PREROUTING -i "+lab.Device+" -j DROP\nCOMMIT\n", "iptables-restore")
	return err
}

// countBy has the target read its verdicts from a listing of rules. The last is the one that drops all.
func (t *target) countBy(ctx context.Context, counter, program string, args ...string) {
	t.verdicts = func() (v verdicts, err error) {
		listing, err := t.run(ctx, "", program, args...)
		for _, match := range regexp.MustCompile(counter).FindAllStringSubmatch(listing, -1) {
			v.refused = v.admitted
			if v.admitted, err = strconv.ParseUint(match[1], 10, 64); err != nil {
				break
			}
		}
		return v, err
	}
}

func (t *target) run(ctx context.Context, input, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin = strings.NewReader(input)
	output, err := t.Server.Run(cmd)
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, output)
	}
	return output, nil
}
