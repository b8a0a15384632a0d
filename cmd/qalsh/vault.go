package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qalsh/cmd/qalsh/device"
	"qalsh/events/identity"
	"qalsh/events/text"
	"qalsh/runner/ssh/vault"
)

// sealing is how secrets go into a vault.
type sealing struct {
	keyPassphraseFile, vaultPassphraseFile string
	underPassphrase                        bool
}

func (s *sealing) define(flags *pflag.FlagSet) {
	flags.StringVar(&s.keyPassphraseFile, "key-passphrase-file", "", "read the SSH key's passphrase from this `FILE`, or - for standard input (default: ask)")
	flags.BoolVar(&s.underPassphrase, "vault-passphrase", false, "keep the secret under a passphrase, which device-serve asks for, and not under the device's key")
	flags.StringVar(&s.vaultPassphraseFile, "vault-passphrase-file", "", "the same, with the passphrase in this `FILE`, or - for standard input")
}

// readKey reads a private key, and notes where its certificate would be.
func (s *sealing) readKey(ctx context.Context, name, file, flag string) (vault.Secret, error) {
	content, err := readSecretFile(ctx, file, flag)
	if err != nil {
		return vault.Secret{}, err
	}
	secret, err := vault.NewKey(name, content, func() ([]byte, error) {
		return readSecret(ctx, s.keyPassphraseFile, "the passphrase of "+text.Quote(file), "--key-passphrase-file")
	})
	if err != nil {
		return secret, fmt.Errorf("%s: %w", text.Quote(file), err)
	}
	if file != "-" {
		secret.Certificate, err = filepath.Abs(file + "-cert.pub")
	}
	return secret, err
}

// passphrase returns the one that secrets are to be kept under, or nil for the device's key.
func (s *sealing) passphrase(ctx context.Context) ([]byte, error) {
	if !s.underPassphrase && s.vaultPassphraseFile == "" {
		return nil, nil
	}
	phrase, err := vaultPassphrase(ctx, s.vaultPassphraseFile)()
	if err == nil && len(phrase) == 0 {
		err = errors.New("the vault's passphrase is empty")
	}
	if err != nil || s.vaultPassphraseFile != "" {
		return phrase, err
	}
	again, err := askSecret(ctx, "it again")
	if err == nil && !slices.Equal(phrase, again) {
		err = errors.New("the two passphrases differ")
	}
	return phrase, err
}

func storeSecrets(host *device.Direct, passphrase []byte, secrets ...vault.Secret) error {
	if passphrase != nil {
		if err := host.Vault.Unlock(passphrase); err != nil {
			return err
		}
	}
	for _, secret := range secrets {
		secret.Locked = passphrase != nil
		if err := host.Add(secret); err != nil {
			return err
		}
	}
	return nil
}

func (c *cli) vaultCommand() *cobra.Command {
	list := &cobra.Command{
		Use:               "list [DEVICE]",
		Short:             "List what the vaults hold, without the secrets",
		Example:           "  qalsh vault list",
		Args:              operands(0, 1),
		ValidArgsFunction: completeDevice,
		RunE:              c.run(func(_ context.Context, args []string) error { return c.listVaults(args) }),
	}
	remove := &cobra.Command{
		Use:               "remove DEVICE NAME",
		Short:             "Delete a secret",
		Long:              "Delete a secret. A connection that is open stays open until the daemon stops.",
		Example:           "  qalsh vault remove web1 password",
		Args:              operands(2, 2),
		ValidArgsFunction: completeDevice,
		RunE: c.run(func(_ context.Context, args []string) error {
			host, err := device.OpenDirect(c.home, args[0])
			if err != nil {
				return err
			}
			if err := host.Remove(args[1]); err != nil {
				return err
			}
			c.report(map[string]string{"device": args[0], "removed": args[1]}, "removed %s from the vault of %s", args[1], args[0])
			return nil
		}),
	}
	return group(&cobra.Command{
		Use:   "vault",
		Short: "Keep the passwords and keys of hosts that are reached over SSH",
		Example: `  qalsh vault add web1 --key ~/.ssh/deploy
  qalsh vault list`,
	}, c.vaultAddCommand(), list, remove)
}

// vaultRow is an entry as commands report it.
type vaultRow struct {
	Device string `json:"device"`
	vault.Entry
}

// addition is what `vault add` was asked to store.
type addition struct {
	sealing
	key, passwordFile, jump string
}

func (c *cli) vaultAddCommand() *cobra.Command {
	var a addition
	cmd := &cobra.Command{
		Use:   "add DEVICE [NAME]",
		Short: "Store a password or a private key",
		Long: `Store a password, read from the terminal, a file or standard input, or with --key a private key. NAME is "password" or "key"
unless given, and replaces a secret of that name. A running daemon uses it from its next login.`,
		Example: `  qalsh vault add web1
  qalsh vault add web1 --key ~/.ssh/deploy --vault-passphrase
  qalsh vault add web1 bastion --for bastion --password-file bastion.txt`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || len(args) > 2 { // they are not repeated, in case one is a secret
				return errors.New("vault add takes DEVICE and, if you like, a NAME; a secret is never an argument")
			}
			return nil
		},
		ValidArgsFunction: completeDevice,
		RunE: c.run(func(ctx context.Context, args []string) error {
			return c.addSecret(ctx, args[0], optional(args, 1), &a)
		}),
	}
	cmd.Flags().StringVar(&a.key, "key", "", "store the private key in this `FILE`, or - for standard input")
	cmd.Flags().StringVar(&a.passwordFile, "password-file", "", "read the password from this `FILE` (default: the terminal, or standard input)")
	cmd.Flags().StringVar(&a.jump, "for", "", "the jump `HOST` that the password is for (default: the device's own host, and no other)")
	a.define(cmd.Flags())
	cmd.MarkFlagsMutuallyExclusive("key", "password-file")
	cmd.MarkFlagsMutuallyExclusive("key", "for")
	return cmd
}

func (a *addition) read(ctx context.Context, name string) (vault.Secret, error) {
	if a.key != "" {
		return a.readKey(ctx, cmp.Or(name, string(vault.Key)), a.key, "--key")
	}
	if a.jump != "" && name == "" {
		return vault.Secret{}, errors.New("a jump host's password needs a NAME, so that it does not replace the device's own")
	}
	password, err := readSecret(ctx, cmp.Or(a.passwordFile, "-"), "the password", "--password-file")
	if err != nil {
		return vault.Secret{}, err
	}
	if slices.Equal(password[:min(len(password), len("-----BEGIN"))], []byte("-----BEGIN")) {
		return vault.Secret{}, errors.New("that is a key, which as a password would be sent to the host: use --key")
	}
	return vault.NewPassword(cmp.Or(name, string(vault.Password)), a.jump, password)
}

func (c *cli) addSecret(ctx context.Context, deviceName, name string, a *addition) error {
	host, err := device.OpenDirect(c.home, deviceName)
	if err != nil {
		return err
	}
	secret, err := a.read(ctx, name)
	if err != nil {
		return err
	}
	passphrase, err := a.passphrase(ctx)
	if err != nil {
		return err
	}
	if err := storeSecrets(host, passphrase, secret); err != nil {
		return err
	}
	secret.Locked = passphrase != nil
	c.report(vaultRow{deviceName, secret.Entry}, "stored the %s as %s in the vault of %s", secret.Kind, secret.Name, deviceName)
	if secrets, err := host.Secrets(); err == nil { // or another is under a passphrase that was not given
		if err := c.tryHost(ctx, host, &secrets, nil, nil); err != nil {
			c.say("it is stored, but logging in failed: %v", err)
		}
	}
	return nil
}

func (c *cli) listVaults(names []string) (err error) {
	if len(names) == 0 {
		if names, err = c.home.Names(identity.Device); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		names = slices.DeleteFunc(names, func(name string) bool { return !device.IsDirect(c.home, name) })
	}
	var all []vaultRow
	rows := [][]string{{"DEVICE", "NAME", "KIND", "UNDER", "DETAIL"}}
	for _, name := range names {
		host, err := device.OpenDirect(c.home, name)
		if err != nil {
			return err
		}
		entries, err := host.List()
		if err != nil {
			return err
		}
		for _, entry := range entries {
			under, detail := "device key", entry.Fingerprint
			if entry.Locked {
				under = "passphrase"
			}
			if entry.For != "" {
				detail = "for " + text.Quote(entry.For)
			}
			all, rows = append(all, vaultRow{name, entry}), append(rows, []string{name, entry.Name, string(entry.Kind), under, detail})
		}
	}
	if c.json {
		c.printJSON(listOf(all))
	} else {
		c.printTable(rows)
	}
	return nil
}
