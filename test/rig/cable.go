package rig

import (
	"errors"
	"net"
	"strings"
	"sync"

	"qalsh/events/fleet"
	"qalsh/events/identity"
)

const hubScheme = "wss://"

// Reroute changes the addresses at which one of the home's members looks for its hub, from its next start.
func (h Home) Reroute(role identity.Role, name string, change func(urls []string) []string) error {
	pin, err := fleet.LoadMembership(identity.Home(h.Dir), role, name)
	if err != nil {
		return err
	}
	pin.Hub.Relay.URLs = change(pin.Hub.Relay.URLs)
	return pin.Save(identity.Home(h.Dir), role, name)
}

// Cable carries a device's connections to its hub.
type Cable struct {
	whole     sync.RWMutex
	listeners []net.Listener
}

// LayCable puts a proxy on loopback before each of the hub's nodes, for a device that has yet to start.
func (d *Device) LayCable() (*Cable, error) {
	c := &Cable{}
	var failures []error
	err := d.Reroute(identity.Device, d.Name, func(urls []string) (proxies []string) {
		for _, url := range urls {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if failures = append(failures, err); err == nil {
				c.listeners, proxies = append(c.listeners, listener), append(proxies, hubScheme+listener.Addr().String())
				go c.accept(listener, strings.TrimPrefix(url, hubScheme))
			}
		}
		return proxies
	})
	return c, errors.Join(append(failures, err)...)
}

// Cut makes the cable pass nothing, not even the end of a connection, until Mend. New connections fail.
func (c *Cable) Cut() { c.whole.Lock() }

// Mend lets through what has waited, and all that follows.
func (c *Cable) Mend() { c.whole.Unlock() }

// Close takes no further connection.
func (c *Cable) Close() (err error) {
	for _, listener := range c.listeners {
		err = errors.Join(err, listener.Close())
	}
	return err
}

func (c *Cable) awaitWhole() {
	c.whole.RLock()
	defer c.whole.RUnlock()
}

func (c *Cable) accept(listener net.Listener, node string) {
	for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
		go func() {
			defer near.Close()
			if !c.whole.TryRLock() {
				return // one that waited would spare the device its back-off
			}
			c.whole.RUnlock()
			if far, err := net.Dial("tcp", node); err == nil {
				go c.carry(far, near)
				c.carry(near, far)
			}
		}()
	}
}

func (c *Cable) carry(to, from net.Conn) {
	defer to.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, readErr := from.Read(buffer)
		c.awaitWhole()
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}
