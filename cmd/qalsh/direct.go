package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qalsh/cmd/qalsh/device"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/text"
	"qalsh/runner/ssh"
	"qalsh/runner/ssh/vault"
)

// maxPrompts is how often init-device asks for a credential before it leaves that to `vault add`.
const maxPrompts = 4

// directFlags are init-device's flags for a host that is reached over SSH.
type directFlags struct {
	sealing
	target            ssh.Target
	key, passwordFile string
	hostKeys          []string
}

// addDirectHost lets init-device make a device whose runner is an SSH connection.
func (c *cli) addDirectHost(cmd *cobra.Command) {
	var d directFlags
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringVar(&d.target.Destination, "ssh", "", "run commands on `USER@HOST:PORT`, or an ssh_config alias, through its sshd")
	flags.StringVar(&d.key, "ssh-key", "", "log in with the private key in this `FILE`, which is copied into the vault")
	flags.StringVar(&d.passwordFile, "ssh-password-file", "", "log in with the password in this `FILE`, or - for standard input (default: ask if need be)")
	flags.StringVar(&d.target.Config, "ssh-config", "", "read this `FILE` in place of ~/.ssh/config")
	flags.StringVar(&d.target.KnownHosts, "known-hosts", "", "read host keys from this `FILE` in place of ~/.ssh/known_hosts")
	flags.StringArrayVar(&d.hostKeys, "host-key", nil, "pin the host key with this `FINGERPRINT` (SHA256:...); repeat it for jump hosts")
	d.define(flags)
	cmd.Flags().AddFlagSet(flags)
	cmd.Example += "\n  qalsh init-device web1 --ssh deploy@web1.example.com:22 --ssh-key ~/.ssh/deploy"
	create := cmd.RunE
	cmd.RunE = c.run(func(ctx context.Context, args []string) (err error) {
		if flags.Lookup("ssh").Changed {
			return c.initDirect(ctx, optional(args, 0), &d, func() error { return create(cmd, args) })
		}
		flags.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed {
				err = fmt.Errorf("--%s is for a host that is reached over SSH: add --ssh USER@HOST", flag.Name)
			}
		})
		if err != nil {
			return err
		}
		return create(cmd, args)
	})
}

// prepare makes the flags' paths absolute, and reads the secrets that they name.
func (d *directFlags) prepare(ctx context.Context) (secrets []vault.Secret, err error) {
	if d.target.Home, err = os.UserHomeDir(); err != nil {
		return nil, err
	}
	for _, file := range []*string{&d.target.Config, &d.target.KnownHosts} {
		if *file == "" {
			continue
		}
		if _, err := os.Stat(*file); err != nil {
			return nil, err
		}
		if *file, err = filepath.Abs(*file); err != nil {
			return nil, err
		}
	}
	for i, fingerprint := range d.hostKeys {
		d.hostKeys[i] = "SHA256:" + strings.TrimRight(strings.TrimPrefix(fingerprint, "SHA256:"), "=")
	}
	if d.key != "" {
		key, err := d.readKey(ctx, string(vault.Key), d.key, "--ssh-key")
		if err != nil {
			return nil, err
		}
		secrets = append(secrets, key)
	}
	if d.passwordFile == "" {
		return secrets, nil
	}
	typed, err := readSecret(ctx, d.passwordFile, "the password", "--ssh-password-file")
	if err != nil {
		return nil, err
	}
	password, err := vault.NewPassword(string(vault.Password), "", typed)
	return append(secrets, password), err
}

func (c *cli) initDirect(ctx context.Context, name string, d *directFlags, create func() error) error {
	if name == "" { // --hub's default may be this machine's name, which is not the host's
		return errors.New("a host that is reached over SSH needs a NAME: write `qalsh init-device NAME --ssh USER@HOST`")
	}
	secrets, err := d.prepare(ctx)
	if err != nil {
		return err
	}
	passphrase, err := d.passphrase(ctx)
	if err != nil {
		return err
	}
	host, err := device.BeginDirect(c.home, name, d.target)
	if err != nil {
		return err
	}
	defer host.Abandon()
	given := len(secrets)
	err = c.tryHost(ctx, host, &secrets, d.hostKeys, &d.sealing)
	// With no credential given, `vault add` is the next step, and it needs the device.
	refused, _ := errors.AsType[*ssh.LoginError](err)
	if err != nil && (refused == nil || given > 0 && refused.Jump == "") {
		return err
	}
	if err := create(); err != nil {
		return err
	}
	if refused != nil {
		c.say("it cannot log in yet: %v", refused)
		secrets = secrets[:given]
	}
	if host, err = device.OpenDirect(c.home, name); err != nil {
		return err
	}
	return storeSecrets(host, passphrase, secrets...)
}

// tryHost logs in, and asks about new host keys. With asking set, it also asks for the credentials that are missing.
func (c *cli) tryHost(ctx context.Context, host *device.Direct, secrets *[]vault.Secret, fingerprints []string, asking *sealing) error {
	for prompts, opened := 0, []string(nil); ; {
		visit, err := host.Try(ctx, *secrets, fingerprints)
		if unknown, ok := errors.AsType[*ssh.UnknownKeyError](err); ok {
			if len(fingerprints) > 0 {
				return fmt.Errorf("%w: %w, which no --host-key gives", ssh.ErrKeyChanged, unknown)
			}
			if !c.askYes(ctx, unknown.Error()+". Pin it?", true) {
				return fmt.Errorf("%w. Compare that with `ssh-keygen -lf` on the host's public key, then give it as --host-key", unknown)
			}
			if err := host.Pin(unknown); err != nil {
				return err
			}
			continue
		}
		if refused, ok := errors.AsType[*ssh.LoginError](err); ok && asking != nil && prompts < maxPrompts {
			prompts++
			secret, askErr := asking.askFor(ctx, refused, &opened)
			if askErr == nil {
				*secrets = append(slices.DeleteFunc(*secrets, func(old vault.Secret) bool { return old.Name == secret.Name }), secret)
				continue
			}
			if !errors.Is(askErr, errNoTerminal) {
				return askErr
			}
		}
		for _, warning := range append(visit.Warnings, visit.Account.Warnings()...) {
			c.say("%s", warning)
		}
		return err
	}
}

// askFor asks for what ssh would: the passphrase of each key that has one, and then a password.
func (s *sealing) askFor(ctx context.Context, refused *ssh.LoginError, opened *[]string) (vault.Secret, error) {
	for _, file := range refused.LockedKeys {
		if !slices.Contains(*opened, file) {
			*opened = append(*opened, file)
			return s.readKey(ctx, "key-"+strconv.Itoa(len(*opened)), file, "IdentityFile")
		}
	}
	if !refused.TakesPassword {
		return vault.Secret{}, errNoTerminal
	}
	typed, err := askSecret(ctx, "the password for "+text.Quote(cmp.Or(refused.Jump, "the host")))
	if err != nil {
		return vault.Secret{}, err
	}
	name := string(vault.Password)
	if refused.Jump != "" {
		name += "-" + strings.NewReplacer(".", "-", ":", "-").Replace(refused.Jump)
	}
	return vault.NewPassword(name, refused.Jump, typed)
}

// addManyDevices lets device-serve serve several devices in one process, and open their vaults.
func (c *cli) addManyDevices(cmd *cobra.Command, options *device.ServeOptions) {
	var passphraseFile string
	cmd.Flags().StringVar(&passphraseFile, "vault-passphrase-file", "", "read the vault's passphrase from this `FILE`, or - for standard input (default: ask if need be)")
	cmd.Use = "device-serve NAME[:PORT]..."
	cmd.Long += "\nOne process can serve several devices, each on a port of its own: the one given, or else --listen's port plus its place in the list.\nOne that is in a fleet opens none."
	cmd.Example += "\n  qalsh device-serve web1 web2 db:8840"
	cmd.Args = operands(1, maxDevicesServed)
	serveOne := cmd.RunE
	cmd.RunE = c.run(func(ctx context.Context, args []string) error {
		options.VaultPassphrase = vaultPassphrase(ctx, passphraseFile)
		if len(args) == 1 && !strings.Contains(args[0], ":") {
			return serveOne(cmd, args)
		}
		return c.serveMany(ctx, args, *options)
	})
}

const maxDevicesServed = 1024

// serveMany serves until all have stopped. One that fails stops the rest, so that a service manager sees it.
func (c *cli) serveMany(ctx context.Context, args []string, shared device.ServeOptions) error {
	names, each := make([]string, len(args)), make([]device.ServeOptions, len(args))
	for i, arg := range args {
		name, port, _ := strings.Cut(arg, ":")
		if slices.Contains(names, name) {
			return fmt.Errorf("%s is named twice", text.Quote(name))
		}
		names[i], each[i] = name, shared
		if _, err := fleet.LoadMembership(c.home, identity.Device, name); err == nil { // serving reports a damaged one
			if port != "" {
				return fmt.Errorf("%s is in a fleet, so it dials its hub and opens no port: name it without one", name)
			}
			each[i].Listen, each[i].Advertise = "", ""
			continue
		}
		var listenErr, advertiseErr error
		each[i].Listen, listenErr = portFor(cmp.Or(shared.Listen, device.DefaultListen), port, i)
		if shared.Advertise != "" {
			each[i].Advertise, advertiseErr = portFor(shared.Advertise, port, i)
		}
		if err := cmp.Or(listenErr, advertiseErr); err != nil {
			return err
		}
	}
	ctx, stopAll := context.WithCancelCause(ctx)
	defer stopAll(nil)
	failures := make([]error, len(names))
	var serving sync.WaitGroup
	for i, name := range names {
		serving.Go(func() {
			if err := c.serve(ctx, name, each[i]); err != nil && !errors.Is(err, context.Canceled) {
				failures[i] = fmt.Errorf("%s: %w", name, err)
				stopAll(failures[i])
			}
		})
	}
	serving.Wait()
	return errors.Join(failures...)
}

// portFor is an address with its port replaced by the one chosen or, failing that, moved on by place.
func portFor(address, chosen string, place int) (string, error) {
	host, digits, splitErr := net.SplitHostPort(address)
	port, parseErr := strconv.ParseUint(cmp.Or(chosen, digits), 10, 16)
	if errors.Join(splitErr, parseErr) != nil {
		return "", fmt.Errorf("%s is not an address with a port: write HOST:PORT, and a device as NAME or NAME:PORT", text.Quote(cmp.Or(chosen, address)))
	}
	if chosen == "" && port != 0 {
		port += uint64(place)
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}
