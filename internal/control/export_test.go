package control

import "time"

// SetPatience changes how long the Client waits for a silent daemon.
func (c *Client) SetPatience(d time.Duration) { c.patience = d }
