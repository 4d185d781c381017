package fleet

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/meshd/meshd/bench/sheet"
	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/lab/redislab"
)

const (
	// One agent in ten is busy. Together they offer 120% of the limit; an even split would admit 55%.
	evenRate        = 100
	simulatedModest = 50
	simulatedBusy   = 15 * simulatedModest
)

// crowd is agents that run the real sharing code, each on its own connection, over simulated kernels.
type crowd struct {
	server  *redislab.Server
	members []*cluster.Member
	buckets []*bucket
}

// reading holds the growing counts of a crowd and its server at one moment.
type reading struct {
	at                            time.Time
	admitted, exchanges, failures float64
	cpuSeconds, commands          float64
}

func measureSimulatedAgents(ctx context.Context, s *sheet.Sheet) ([]sheet.Figure, error) {
	agents := sheet.Pick(s, 1000, 50)
	server, err := redislab.Start(ctx, nil, "")
	if err != nil {
		return nil, err
	}
	defer server.Close()
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	c := crowd{server: server}
	limit := cluster.Limit{ID: cluster.LimitID{Rule: "quota"}, Unit: "requests", Rate: float64(evenRate * agents)}
	for i := range agents {
		member, err := c.add(i, agents, limit)
		if err != nil {
			return nil, err
		}
		running.Go(func() {
			defer member.Close()
			member.Run(ctx)
		})
	}

	time.Sleep(sheet.Pick(s, 6*time.Second, 2*time.Second)) // for the shares to settle
	first, err := c.read(ctx)
	if err != nil {
		return nil, err
	}
	time.Sleep(window(s))
	last, err := c.read(ctx)
	if err != nil {
		return nil, err
	}

	seconds := last.at.Sub(first.at).Seconds()
	return []sheet.Figure{
		accuracy(s, agents, (last.admitted-first.admitted)/seconds, limit.Rate),
		{Name: "server-cpu", Value: 100 * (last.cpuSeconds - first.cpuSeconds) / seconds, Unit: "%", Note: "of a core"},
		{
			Name: "exchanges", Value: (last.exchanges - first.exchanges) / seconds, Unit: "/s",
			Note: fmt.Sprintf("%.0f failed", last.failures-first.failures),
		},
		{Name: "commands", Value: (last.commands - first.commands) / seconds, Unit: "/s", Note: "with those inside the script"},
	}, nil
}

func (c *crowd) add(i, agents int, limit cluster.Limit) (*cluster.Member, error) {
	demand := float64(simulatedModest)
	if i%10 == 0 {
		demand = simulatedBusy
	}
	plane := newBucket(limit, demand, 1/float64(agents), uint64(i))
	member, err := cluster.New(cluster.Options{
		URL: "redis://127.0.0.1", Name: "bench", ExpectedHosts: agents, Host: fmt.Sprint("host-", i), Plane: plane,
	})
	if err != nil {
		return nil, err
	}
	member.SetLimits([]cluster.Limit{limit})
	c.members, c.buckets = append(c.members, member), append(c.buckets, plane)
	return member, nil
}

func (c *crowd) read(ctx context.Context) (reading, error) {
	info, err := c.server.Admin.InfoMap(ctx, "cpu", "stats").Result()
	if err != nil {
		return reading{}, fmt.Errorf("ask for the server's load: %w", err)
	}
	r := reading{at: time.Now()}
	var system, user float64
	counts := info["CPU"]["used_cpu_sys"] + " " + info["CPU"]["used_cpu_user"] + " " + info["Stats"]["total_commands_processed"]
	if _, err := fmt.Sscan(counts, &system, &user, &r.commands); err != nil {
		return reading{}, fmt.Errorf("read the server's load: %w", err)
	}
	r.cpuSeconds = system + user
	for i, member := range c.members {
		_, admitted := c.buckets[i].counts()
		status := member.Status()
		r.admitted += float64(admitted)
		r.exchanges += float64(status.Exchanges)
		r.failures += float64(status.Failures)
	}
	return r, nil
}
