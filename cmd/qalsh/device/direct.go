package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"

	"qalsh/events/identity"
	"qalsh/runner"
	"qalsh/runner/sandbox"
	"qalsh/runner/ssh"
	"qalsh/runner/ssh/vault"
	"qalsh/stages"
	"qalsh/stages/policy"
)

// What the folder of a device that is reached over SSH also holds.
const (
	directFile = "ssh.json"
	pinsFile   = "known_hosts"
	vaultDir   = "vault"
)

// directRecord is how the host is reached, and the account as the last login found it.
type directRecord struct {
	ssh.Target
	Account ssh.Account `json:"account"`
}

// isDirect errs towards yes, so that a host's policy never comes to run on this machine.
func (p place) isDirect() bool {
	return p.home.IsDirect(p.name) || slices.ContainsFunc([]string{directFile, vaultDir}, func(entry string) bool {
		_, err := os.Lstat(p.path(entry))
		return !errors.Is(err, fs.ErrNotExist)
	})
}

// IsDirect reports whether a device's host is reached over SSH.
func IsDirect(home identity.Home, name string) bool { return place{home, name}.isDirect() }

func (p place) readDirect() (*directRecord, error) {
	record, err := identity.ReadJSON[directRecord](p.path(directFile), identity.OwnerWrites)
	if err == nil && record.Destination == "" {
		err = fmt.Errorf("%s names no destination", p.path(directFile))
	}
	if err != nil {
		return nil, fmt.Errorf("%s runs commands over SSH, and its record of the host cannot be read: %w. "+
			"Put that file back, or copy it from a new device that is made with the same --ssh flags", p.name, err)
	}
	return record, nil
}

// offlineHost is a direct host as it is known without logging in, or nil for any other device.
func (p place) offlineHost() policy.Remote {
	if !p.isDirect() {
		return nil
	}
	record, _ := p.readDirect() // serving reports a damaged one
	return ssh.New(ssh.Config{Account: cmp.Or(record, &directRecord{}).Account})
}

// directPreset leaves the folder to the host, where the account is the only sandbox.
func directPreset(options InitOptions) policy.PresetOptions {
	chosen := policy.PresetOptions{Workdir: options.Workdir, RunAs: options.RunAs, Sandbox: options.Sandbox}
	if options.Preset != "workspace" {
		chosen.Sandbox = cmp.Or(chosen.Sandbox, string(sandbox.Off))
	}
	return chosen
}

// newRunner returns what runs the device's tasks. It does not wait for a direct host.
func (d *daemon) newRunner(passphrase func() ([]byte, error)) (stages.Runner, error) {
	if !d.isDirect() {
		return runner.New(), nil
	}
	host, err := OpenDirect(d.home, d.name)
	if err != nil {
		return nil, err
	}
	if err := host.Unlock(passphrase); err != nil {
		return nil, err
	}
	remote := ssh.New(ssh.Config{
		Access: host.access(host.Secrets), Account: host.record.Account, Device: d.self.SignKey().Fingerprint(), Log: d.log.With(slog.String("device", d.name)),
		Moved: d.recordAccount,
	})
	remote.Start()
	return remote, nil
}

// recordAccount keeps ssh.json up to date, since a replay and `policy check` take ~ from there.
func (d *daemon) recordAccount(account ssh.Account) {
	record, err := d.readDirect()
	if err == nil {
		record.Account = account
		err = identity.WriteJSON(d.path(directFile), record)
	}
	if err != nil {
		d.log.Warn("cannot record the account's home", "device", d.name, "error", err)
	}
}

// watch has a direct host's policy look at the host through the daemon's connections.
func (d *daemon) watch(s settings) *policy.Source {
	host := PolicyHost(d.home, d.name)
	if remote, ok := d.runner.(*ssh.Runner); ok {
		host.Remote = remote
	}
	return d.watchOn(host, s)
}

// Direct is a host that is reached over SSH, as its operator sets it up.
type Direct struct {
	// Vault is nil until the device has its key.
	*vault.Vault
	at     place
	record directRecord
}

// OpenDirect returns an existing device's host.
func OpenDirect(home identity.Home, name string) (*Direct, error) {
	self, err := home.Load(identity.Device, name)
	if err != nil {
		return nil, err
	}
	p := place{home, name}
	if !p.isDirect() {
		return nil, fmt.Errorf("%s runs commands on this machine, so it has no vault: a device made with `qalsh init-device NAME --ssh USER@HOST` has", name)
	}
	record, err := p.readDirect()
	if err != nil {
		return nil, err
	}
	return &Direct{Vault: vault.Open(p.path(vaultDir), self), at: p, record: *record}, nil
}

// BeginDirect makes the folder of a device that Init is to create. Abandon removes it again.
func BeginDirect(home identity.Home, name string, target ssh.Target) (*Direct, error) {
	if err := identity.CheckName(identity.Device, name); err != nil {
		return nil, err
	}
	if home.Has(identity.Device, name) || name == Local {
		return nil, fmt.Errorf("the name %s is taken in %s; choose another", name, home)
	}
	h := &Direct{at: place{home, name}, record: directRecord{Target: target}}
	h.Abandon() // an attempt that was killed may have left pins
	return h, os.MkdirAll(h.at.path(vaultDir), 0o700)
}

// Abandon removes what BeginDirect and Try wrote, unless the device has come to exist.
func (h *Direct) Abandon() {
	if !h.at.home.Has(identity.Device, h.at.name) {
		for _, entry := range []string{directFile, pinsFile, vaultDir, ""} {
			_ = os.Remove(h.at.path(entry)) // it may not be there
		}
	}
}

// Unlock asks for the vault's passphrase if anything in it is under one.
func (h *Direct) Unlock(passphrase func() ([]byte, error)) error {
	entries, err := h.List()
	if err != nil || !slices.ContainsFunc(entries, func(entry vault.Entry) bool { return entry.Locked }) {
		return err
	}
	if passphrase == nil {
		return fmt.Errorf("the vault of %s is under a passphrase: serve it with `qalsh device-serve %[1]s`", h.at.name)
	}
	phrase, err := passphrase()
	if err != nil {
		return err
	}
	return h.Vault.Unlock(phrase)
}

func (h *Direct) access(secrets func() ([]vault.Secret, error)) ssh.Access {
	return ssh.Access{Target: h.record.Target, Pins: h.at.path(pinsFile), Secrets: secrets}
}

// Try logs in once with these secrets, and records what that shows of the account.
func (h *Direct) Try(ctx context.Context, secrets []vault.Secret, fingerprints []string) (ssh.Visit, error) {
	visit, err := h.access(func() ([]vault.Secret, error) { return secrets, nil }).Try(ctx, fingerprints)
	if err == nil || h.record.Account.Name == "" {
		h.record.Account = visit.Account
		if err := identity.WriteJSON(h.at.path(directFile), &h.record); err != nil {
			return visit, err
		}
	}
	return visit, err
}

// Pin trusts a host key from now on.
func (h *Direct) Pin(key *ssh.UnknownKeyError) error { return key.Pin(h.at.path(pinsFile)) }
