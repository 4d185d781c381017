package lab

import "errors"

// The interface and the addresses of a Pair. The subnets are a /24 and a /64.
const (
	Device     = "eth0"
	ClientIPv4 = "10.0.0.1"
	ServerIPv4 = "10.0.0.2"
	ClientIPv6 = "fd00::1"
	ServerIPv6 = "fd00::2"
)

// Pair is two hosts on one link.
type Pair struct {
	Client, Server *Namespace
}

// NewPair makes two namespaces and joins them with the cable.
func NewPair(cable Cable) (*Pair, error) {
	client, err := NewNamespace()
	if err != nil {
		return nil, err
	}
	server, err := NewNamespace()
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	p := &Pair{Client: client, Server: server}
	err = cable(
		End{client, Device, []string{ClientIPv4 + "/24", ClientIPv6 + "/64"}},
		End{server, Device, []string{ServerIPv4 + "/24", ServerIPv6 + "/64"}},
	)
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Close lets go of both namespaces.
func (p *Pair) Close() error { return errors.Join(p.Client.Close(), p.Server.Close()) }
