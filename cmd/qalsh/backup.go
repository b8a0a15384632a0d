package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"qalsh/cmd/qalsh/device"
	"qalsh/events/identity"
	"qalsh/events/text"
)

// backupBufferBytes gathers age's writes, which are 64 KiB each.
const backupBufferBytes = 1 << 20

type backupFlags struct {
	passphraseFile string
	recipients     []string
	replace        bool
}

func (c *cli) backupCommand() *cobra.Command {
	var flags backupFlags
	cmd := &cobra.Command{
		Use:   "backup DEVICE FILE",
		Short: "Save a device's keys, policy and log, encrypted",
		Long: `Save a device of this home to one file, encrypted with age, whether or not its daemon is running. It asks for a
passphrase unless a flag gives one or a recipient. FILE may be a folder, or - for standard output.`,
		Example: `  qalsh backup devbox devbox.age
  qalsh backup devbox /mnt/backups/ --passphrase-file ~/.backup-passphrase
  qalsh backup devbox - --recipient "$(age-keygen -y key.txt)" > devbox.age`,
		Args:              operands(2, 2),
		ValidArgsFunction: completeDevice,
		RunE:              c.run(func(ctx context.Context, args []string) error { return c.backup(ctx, args[0], args[1], flags) }),
	}
	cmd.Flags().StringVar(&flags.passphraseFile, "passphrase-file", "", "read the passphrase from this `FILE`, or - for standard input")
	cmd.Flags().StringArrayVar(&flags.recipients, "recipient", nil, "encrypt to this age public `KEY` in place of a passphrase; may be repeated")
	cmd.Flags().BoolVar(&flags.replace, "replace", false, "replace FILE if it is there, once the new backup is whole")
	cmd.MarkFlagsMutuallyExclusive("passphrase-file", "recipient")
	return cmd
}

func (c *cli) backup(ctx context.Context, name, path string, flags backupFlags) error {
	if _, err := c.home.Load(identity.Device, name); err != nil {
		return err
	}
	if path == "-" {
		if isTerminal(os.Stdout) {
			return errors.New("a backup is not text: redirect standard output, or name a file")
		}
		saved, err := c.writeBackup(ctx, name, os.Stdout, flags)
		if err == nil {
			c.say("saved %s, with %s", name, counted(int64(saved.Frames), "frame"))
		}
		return err
	}
	to, err := newLanding(path, name+time.Now().UTC().Format("-20060102-150405")+".age")
	if err != nil {
		return err
	}
	defer to.discard()
	if to.existing != nil && !to.stream && !flags.replace {
		return fmt.Errorf("%s is already there: name another file, or pass --replace", to.target)
	}
	saved, err := c.writeBackup(ctx, name, to.draft, flags)
	if err != nil {
		return err
	}
	if err := to.keep(ctx, 0o600); err != nil {
		return err
	}
	if to.stream { // it may be standard output
		c.say("saved %s, with %s", name, counted(int64(saved.Frames), "frame"))
		return nil
	}
	if err := identity.SyncFolder(to.folder() + "."); err != nil {
		return err
	}
	c.report(struct {
		*device.Saved
		File string `json:"file"`
	}{saved, to.target}, "saved %s, with %s, to %s", name, counted(int64(saved.Frames), "frame"), text.Quote(to.target))
	return nil
}

func (c *cli) writeBackup(ctx context.Context, name string, to io.Writer, flags backupFlags) (*device.Saved, error) {
	recipients, err := flags.ageRecipients(ctx)
	if err != nil {
		return nil, err
	}
	buffered := bufio.NewWriterSize(to, backupBufferBytes)
	saved, err := device.Backup(ctx, c.home, name, buffered, recipients...)
	if err != nil {
		return nil, err
	}
	return saved, buffered.Flush()
}

func (f backupFlags) ageRecipients(ctx context.Context) ([]age.Recipient, error) {
	if len(f.recipients) > 0 {
		recipients, err := age.ParseRecipients(strings.NewReader(strings.Join(f.recipients, "\n")))
		if err != nil { // not shown, since it may quote a secret key that was given by mistake
			return nil, errors.New("--recipient takes an age public key, which starts with age1: `age-keygen -y KEYFILE` prints it")
		}
		return recipients, nil
	}
	passphrase, err := readPassphrase(ctx, f.passphraseFile, "A passphrase for the backup: ", "The same again: ")
	if err != nil {
		return nil, err
	}
	recipient, err := age.NewScryptRecipient(passphrase)
	return []age.Recipient{recipient}, err
}

type restoreFlags struct{ passphraseFile, identityFile string }

func (c *cli) restoreCommand() *cobra.Command {
	var (
		flags   restoreFlags
		fromHub bool
	)
	cmd := &cobra.Command{
		Use:   "restore FILE | --from-hub DEVICE",
		Short: "Rebuild a device from a backup, or from its hub",
		Long: `Rebuild the device in a backup, in this home, which must have none of that name. Every frame is checked, and the
device appears whole or not at all. What happened after the backup is lost. FILE may be - for standard input.
With --from-hub, a device in a fleet that still has its key takes its log back from the hub's archive.`,
		Example: `  qalsh restore devbox.age
  qalsh restore --from-hub web1
  qalsh restore devbox.age --identity key.txt`,
		Args: operands(1, 1),
		RunE: c.run(func(ctx context.Context, args []string) error {
			if fromHub {
				return c.restoreFromHub(ctx, args[0])
			}
			return c.restore(ctx, args[0], flags)
		}),
	}
	cmd.Flags().BoolVar(&fromHub, "from-hub", false, "take the log of DEVICE from its hub's archive")
	cmd.Flags().StringVar(&flags.passphraseFile, "passphrase-file", "", "read the passphrase from this `FILE`, or - for standard input")
	cmd.Flags().StringVar(&flags.identityFile, "identity", "", "decrypt with the age secret key in this `FILE`, or - for standard input")
	cmd.MarkFlagsMutuallyExclusive("passphrase-file", "identity", "from-hub")
	return cmd
}

func (c *cli) restore(ctx context.Context, path string, flags restoreFlags) (err error) {
	from := os.Stdin
	if path != "-" {
		if from, err = os.Open(path); err != nil {
			return err
		}
		defer from.Close()
	} else if cmp.Or(flags.passphraseFile, flags.identityFile) == "-" {
		return errors.New("standard input cannot carry both the backup and its key: put one of them in a file")
	}
	identities, err := flags.ageIdentities(ctx)
	if err != nil {
		return err
	}
	restored, err := device.Restore(ctx, c.home, from, identities...)
	if err != nil {
		return err
	}
	c.report(restored, "restored device %s (id %s) as of %s, with %s; its policy is in %s",
		restored.Device, restored.ID, clock(restored.Taken), counted(int64(restored.Frames), "frame"), restored.Policy)
	if restored.SavedPolicy != "" {
		c.say("that policy was already here, and differs from the backup's, which is in %s", restored.SavedPolicy)
	}
	c.say("revocations and payments after that time are undone: check `qalsh agents %s`, make sure that the old copy is not served, then run `qalsh device-serve %[1]s`", restored.Device)
	c.say("an agent that has called since then must pair again: `qalsh invite %s --agent NAME` here, then `qalsh accept --replace TOKEN` there", restored.Device)
	return nil
}

func (f restoreFlags) ageIdentities(ctx context.Context) ([]age.Identity, error) {
	if f.identityFile != "" {
		keys, err := readInput(ctx, f.identityFile, identity.MaxTrustedBytes, "give the file that age-keygen wrote")
		if err != nil {
			return nil, err
		}
		identities, err := age.ParseIdentities(bytes.NewReader(keys))
		if err != nil {
			return nil, fmt.Errorf("%s holds no age secret key: give the file that age-keygen wrote", f.identityFile)
		}
		return identities, nil
	}
	passphrase, err := readPassphrase(ctx, f.passphraseFile, "The backup's passphrase: ")
	if err != nil {
		return nil, err
	}
	key, err := age.NewScryptIdentity(passphrase)
	return []age.Identity{key}, err
}
