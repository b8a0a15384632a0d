package device

import (
	"context"
	"errors"
	"log/slog"

	"qalsh/bus"
	"qalsh/bus/channel"
	"qalsh/bus/client"
	"qalsh/events/identity"
)

// Operate acts with a device's own key. If no daemon serves the device, its
// log is opened in this process until the operator is closed, and nothing runs.
func Operate(ctx context.Context, home identity.Home, name string) (*client.Operator, error) {
	p := place{home, name}
	self, err := home.Load(identity.Device, name)
	if err != nil {
		return nil, err
	}
	var d *daemon
	err = p.whenFree(ctx, func() (err error) {
		d, err = p.lock(self, "", "", slog.New(slog.DiscardHandler))
		return err
	})
	if errors.Is(err, errServing) {
		return p.operateDaemon(ctx, self)
	}
	if err != nil {
		return nil, err
	}
	if d.settings, err = p.settings(); err == nil {
		err = d.boot(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, d.close())
	}
	operator, err := client.OperateOwn(ctx, channel.DialConfig{Server: d.server, Self: self, Device: self.Public()}, name, d.close)
	if err != nil {
		return nil, errors.Join(err, d.close())
	}
	return operator, nil
}

func (p place) operateDaemon(ctx context.Context, self *identity.Secret) (*client.Operator, error) {
	return client.OperateOwn(ctx, channel.DialConfig{Socket: p.socket(), Self: self, Device: self.Public()}, p.name, nil)
}

// Stop stops a device's daemon, and returns once it has let go of the log.
func Stop(ctx context.Context, home identity.Home, name string) (wasRunning bool, err error) {
	p := place{home, name}
	self, err := home.Load(identity.Device, name)
	if err != nil || !p.answers() {
		return false, err
	}
	operator, err := p.operateDaemon(ctx, self)
	if err != nil {
		return true, err
	}
	if err := errors.Join(operator.Stop(ctx), operator.Close()); err != nil {
		return true, err
	}
	return true, poll(ctx, func() bool { return !bus.Locked(p.path(storeDir)) })
}
