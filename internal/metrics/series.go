package metrics

import dto "github.com/prometheus/client_model/go"

// series describes one metric family.
type series struct {
	name, help string
	kind       dto.MetricType
	labels     []string
}

func counter(name, help string, labels ...string) *series {
	return &series{name: "meshd_" + name + "_total", help: help, kind: dto.MetricType_COUNTER, labels: labels}
}

func gauge(name, help string, labels ...string) *series {
	return &series{name: "meshd_" + name, help: help, kind: dto.MetricType_GAUGE, labels: labels}
}

// The daemon.
var (
	buildInfo       = gauge("build_info", "Always 1.", "version")
	ready           = gauge("ready", "1 while every rule is in force.")
	attached        = gauge("interface_attached", "1 for each hook in use; 0 for XDP that was asked for and is not.", "interface", "hook")
	reloads         = counter("reloads", "Reloads that succeeded.")
	reloadFailures  = counter("reload_failures", "Reloads that failed and changed nothing.")
	lastReloadOK    = gauge("last_reload_successful", "0 from a failed reload until one succeeds.")
	unresolvedNames = gauge("unresolved_names", "DNS names in rules that have no address yet.")
	lostEvents      = counter("lost_events", "Events that found the kernel's ring full.")
	untracked       = counter("untracked", "Times that a full connection or endpoint table left a call unguarded.")
	hiddenPorts     = counter("hidden_ports", "First fragments dropped because they end before their ports.")
	heldBytes       = gauge("held_bytes", "Bytes waiting in all queues.")
	queueOverflows  = counter("queue_overflows", "Packets refused because held memory was full or no agent was there to hold them.")
)

// Rules and their limits.
var (
	ruleInfo    = gauge("rule_info", "Always 1. The unit is that of meshd_admitted_total.", "rule", "direction", "protocol", "mode", "unit")
	admitted    = counter("admitted", "Packets, connections or requests let through.", "rule")
	refused     = counter("refused", "Refusals, or in shadow mode those that would have been.", "rule", "mode", "reason")
	unframed    = counter("unframed", "Connections on an http port that did not speak plaintext HTTP/1.x.", "rule")
	trackedKeys = gauge("tracked_keys", "Keys that owe something to a limit.", "rule")
	evictions   = counter("evictions", "Keys forgotten because their limit's table was full.", "rule")
	queueDepth  = gauge("queue_depth", "Packets waiting.", "rule")
	queued      = counter("queued", "Packets that have waited and left.", "rule")
	queueWait   = counter("queue_wait_seconds", "Time waited by the packets that have left.", "rule")
)

// Calls, bulkheads and breakers.
var (
	calls        = counter("calls", "Calls that have ended.", "rule", "endpoint", "outcome")
	callDuration = &series{
		name: "meshd_call_duration_seconds", help: "How long calls took.",
		kind: dto.MetricType_HISTOGRAM, labels: []string{"rule"},
	}
	timeout          = gauge("timeout_seconds", "The configured deadlines.", "rule", "timeout")
	idleTimeouts     = counter("idle_timeouts", "Connections ended for being idle.", "rule")
	bulkheadSlots    = gauge("bulkhead_slots", "Slots taken, over all keys.", "rule", "unit")
	bulkheadMaxSlots = gauge("bulkhead_max_slots", "The bound of a bulkhead that has one key.", "rule", "unit")
	breakerState     = gauge("breaker_state", "1 for the breaker's current state, else 0.", "rule", "endpoint", "state")
	breakerForced    = gauge("breaker_forced", "1 while an operator has forced any of the rule's breakers.", "rule")
	transitions      = counter("breaker_transitions", "Times that the rule's breakers entered a state.", "rule", "state")
)

// The fleet.
var (
	clusterState     = gauge("cluster_state", "1 for where this host's shares now come from, else 0.", "state")
	clusterHosts     = gauge("cluster_hosts", "Hosts in the fleet, as last known.")
	clusterExchanges = counter("cluster_exchanges", "Exchanges with the fleet's server that succeeded.")
	clusterFailures  = counter("cluster_failures", "Exchanges with the fleet's server that failed.")
	clusterRoundTrip = gauge("cluster_round_trip_seconds", "How long the last good exchange took.")
	clusterShare     = gauge("cluster_share", "This host's part of a shared limit, from 0 to 1.", "rule", "limit")
	clusterRate      = gauge("cluster_rate", "Units a second that the whole fleet may admit.", "rule", "limit")
	clusterDemand    = gauge("cluster_demand", "Units a second that this host is offered.", "rule", "limit")
)
