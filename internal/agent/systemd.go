package agent

import (
	"fmt"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// notifyReady ends a start or a reload, whatever its result. It does not wait for names to
// resolve, or an outage of DNS would fail the unit.
func (a *agent) notifyReady() {
	status := fmt.Sprintf("STATUS=Rules in force: %d", len(a.policy.Rules))
	if a.reloads.LastError != "" {
		status += "; the last reload failed"
	}
	a.notify(daemon.SdNotifyReady, status)
}

func (a *agent) notifyReloading() {
	a.notify(daemon.SdNotifyReloading, daemon.SdNotifyMonotonicUsec())
}

func (a *agent) notifyStopping() { a.notify(daemon.SdNotifyStopping) }

func (a *agent) notifyAlive() { a.notify(daemon.SdNotifyWatchdog) }

// notify does nothing outside systemd.
func (a *agent) notify(lines ...string) {
	if _, err := daemon.SdNotify(false, strings.Join(lines, "\n")); err != nil {
		a.Log.Warn("cannot notify systemd", "error", err)
	}
}

// watchdogPeriod returns how often to call notifyAlive, or zero for never.
func (a *agent) watchdogPeriod() time.Duration {
	timeout, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		a.Log.Warn("cannot read systemd's watchdog setting", "error", err)
	}
	return timeout / 3
}
