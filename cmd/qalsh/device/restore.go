package device

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"filippo.io/age"
	"golang.org/x/sys/unix"

	"qalsh/bus"
	"qalsh/bus/journal"
	"qalsh/events"
	"qalsh/events/identity"
)

const (
	// stagingDir holds a restore until it is whole. The next restore clears what a crash left there.
	stagingDir = ".restoring"
	// replacedStore starts the name under which RestoreLog keeps the store that was there.
	replacedStore = "store-before-"
)

// Restored describes a device that has been rebuilt from a backup.
type Restored struct {
	Saved
	Policy string `json:"policy"`
	// SavedPolicy is where the backup's policy is, if the home already had another, which stays in force.
	SavedPolicy string `json:"saved_policy,omitempty"`
}

// Restore rebuilds the device in a backup, in a home that has none of that
// name. The device appears whole or not at all.
func Restore(ctx context.Context, home identity.Home, from io.Reader, identities ...age.Identity) (*Restored, error) {
	decrypted, err := age.Decrypt(from, identities...)
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](err); wrongKey {
		return nil, errors.New("the backup does not open with that passphrase or identity; one made with --recipient needs --identity, and any other its passphrase")
	} else if _, unread := errors.AsType[*fs.PathError](err); unread {
		return nil, fmt.Errorf("cannot read the backup: %w", err)
	} else if err != nil { // not shown, since it quotes the file, which may be the passphrase or the key
		return nil, errors.New("cannot read the backup: it is not an age file, or its header is damaged; give one that `qalsh backup` wrote")
	}
	plain := bufio.NewReader(decrypted)
	m, err := readManifest(plain)
	if err != nil {
		return nil, err
	}
	unlock, err := lockHome(home)
	if err != nil {
		return nil, err
	}
	defer unlock()
	p := place{home, m.Device}
	if _, err := os.Lstat(p.path("")); err == nil {
		return nil, fmt.Errorf("device %s is already in %s, and a restore overwrites nothing: stop it and move %s away, or set QALSH_HOME to another folder", p.name, home, p.path(""))
	}
	stage, err := p.stage()
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(string(stage.home))
	self, err := stage.unpack(m)
	if err != nil {
		return nil, err
	}
	head, err := stage.rebuild(ctx, self, readFrames(plain))
	if err != nil {
		return nil, err
	}
	restored := &Restored{Saved: Saved{Device: p.name, ID: self.SignKey().Fingerprint(), Taken: m.Taken, Frames: head.Seq}}
	return restored, p.install(stage, m.Policy, restored)
}

// stage returns an empty folder for the device, in a home of its own on the same disk. The caller holds the home's lock.
func (p place) stage() (place, error) {
	stage := place{identity.Home(p.home.Dir(identity.Device, stagingDir)), p.name}
	if err := os.RemoveAll(string(stage.home)); err != nil {
		return stage, err
	}
	return stage, os.MkdirAll(stage.path(""), 0o700)
}

func (p place) unpack(m *manifest) (*identity.Secret, error) {
	for _, file := range m.Files {
		if err := os.MkdirAll(filepath.Dir(p.path(file.Name)), 0o700); err != nil {
			return nil, err
		}
		if err := identity.WriteFile(p.path(file.Name), file.Data); err != nil {
			return nil, err
		}
	}
	if !p.home.Has(identity.Device, p.name) {
		return nil, unreadable(errors.New("it has no key"))
	}
	s, err := p.settings()
	if err != nil {
		return nil, err
	}
	s.PolicyFile = "" // the policy that was in force becomes the device's own
	if err := p.saveSettings(s); err != nil {
		return nil, err
	}
	return p.home.Load(identity.Device, p.name)
}

// rebuild makes a store and its cache from frames, and logs that it has. It returns the last of the frames.
func (p place) rebuild(ctx context.Context, self *identity.Secret, frames iter.Seq2[[]byte, error]) (head events.Position, err error) {
	if head, err = journal.Rebuild(ctx, p.path(storeDir), logConfig(self), frames); err != nil {
		return head, err
	}
	d, err := p.lock(self, "", "", slog.New(slog.DiscardHandler))
	if err != nil {
		return head, err
	}
	defer func() { err = errors.Join(err, d.close()) }()
	if err := d.openLog(ctx); err != nil {
		return head, err
	}
	return head, d.journal.Append(events.Record{Events: []events.Event{{Kind: events.Restored, At: events.Now()}}}).Wait()
}

// install puts the policy in place and then the folder, since a device exists once it has a key.
func (p place) install(stage place, policy savedFile, restored *Restored) (err error) {
	restored.Policy = p.policyFile(policy.Name)
	if p.hasPolicyFile() {
		present := p.watch(settings{}).Current()
		if restored.Policy = present.Path; present.Text != string(policy.Data) {
			name := "policy-from-backup" + policy.Name
			restored.SavedPolicy, err = p.path(name), identity.WriteFile(stage.path(name), policy.Data)
		}
	} else {
		err = identity.WriteFile(restored.Policy, policy.Data)
		defer func() {
			if !p.home.Has(identity.Device, p.name) {
				os.Remove(restored.Policy)
			}
		}()
	}
	if err != nil {
		return err
	}
	if err := identity.SyncFolder(stage.path("")); err != nil { // or a power cut could leave a key with no log
		return err
	}
	if err := os.Rename(stage.path(""), p.path("")); err != nil {
		return err
	}
	return identity.SyncFolder(filepath.Dir(p.path("")))
}

// RestoreLog gives a device that still has its key, and is not being served, the
// log in frames, from frame 1, and logs a `restored` event after them. The swap is
// whole or not at all. It returns the last of the frames, and where the store that
// was there is kept, or "".
func RestoreLog(ctx context.Context, home identity.Home, name string, frames iter.Seq2[[]byte, error]) (head events.Position, kept string, err error) {
	p := place{home, name}
	self, err := home.Load(identity.Device, name)
	if err != nil {
		return head, "", err
	}
	unlock, err := lockHome(home)
	if err != nil {
		return head, "", err
	}
	defer unlock()
	if err := p.checkUnused(); err != nil {
		return head, "", err
	}
	stage, err := p.stage()
	if err != nil {
		return head, "", err
	}
	defer os.RemoveAll(string(stage.home))
	if head, err = stage.rebuild(ctx, self, frames); err != nil {
		return head, "", err
	}
	kept, err = p.swapLog(stage)
	return head, kept, err
}

func (p place) checkUnused() error {
	if bus.Locked(p.path(storeDir)) {
		return fmt.Errorf("the log of %s is in use: stop its daemon first with `qalsh device-stop %[1]s`", p.name)
	}
	return nil
}

// swapLog removes the cache first, since either log can do without one, and neither can use the other's.
func (p place) swapLog(stage place) (kept string, err error) {
	if err := p.checkUnused(); err != nil {
		return "", err
	}
	if err := os.RemoveAll(p.path(cacheDir)); err != nil {
		return "", err
	}
	if _, err = os.Lstat(p.path(storeDir)); errors.Is(err, fs.ErrNotExist) {
		err = os.Rename(stage.path(storeDir), p.path(storeDir))
	} else {
		kept = p.path(replacedStore + time.Now().UTC().Format("20060102-150405.000"))
		if err = os.Rename(stage.path(storeDir), kept); err == nil {
			err = unix.Renameat2(unix.AT_FDCWD, kept, unix.AT_FDCWD, p.path(storeDir), unix.RENAME_EXCHANGE)
		}
	}
	if err != nil {
		return "", fmt.Errorf("cannot put the restored log of %s in place: %w", p.name, err)
	}
	return kept, errors.Join(os.Rename(stage.path(cacheDir), p.path(cacheDir)), identity.SyncFolder(p.path("")))
}
