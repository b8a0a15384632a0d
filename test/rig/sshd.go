package rig

import (
	"cmp"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

const (
	// sshdStage, in the environment, makes this program an sshd's launcher.
	sshdStage = "QALSH_RIG_SSHD"
	// SSHUser is the account on a rig's sshd. It has this process's user id.
	SSHUser = "qalsh-rig"
	// SSHPassword is its password, where that is switched on.
	SSHPassword  = "rig-password-4711"
	passwordHash = "$6$qalshrig$gRKA.GfHJksCwqT/tlrga1qJYmWNkq16Jeh/Rtc9CoDBsHGsmDVJ05Ejpnch6pUsArxpLaldtCx/w9iDbBOlV0"

	// No PAM and no DNS: OpenSSH at its quickest.
	sshdConfig = `ListenAddress %[2]s
HostKey %[1]s/host_key
AuthorizedKeysFile %[1]s/authorized_keys
PidFile none
StrictModes no
UsePAM no
UseDNS no
PermitRootLogin yes
PasswordAuthentication no
KbdInteractiveAuthentication no
LogLevel ERROR
Subsystem sftp internal-sftp
`
)

// SSHD is an OpenSSH server on loopback, in a mount namespace with users of its
// own. The machine's users and its sshd stay as they are.
type SSHD struct {
	// Dir holds key, host_key, known_hosts and the account's home, which is "home".
	Dir          string
	Address      string
	Key, HostKey ssh.Signer
	process      *exec.Cmd
}

// SSHDOptions vary a server.
type SSHDOptions struct {
	// Shell is the account's login shell; "" is /bin/sh.
	Shell string
	// Sh, if set, is the program that /bin/sh is for the account.
	Sh string
	// Config is lines of sshd_config, which win over the rig's.
	Config string
}

// SSHDPath finds the server's program.
func SSHDPath() (string, error) {
	path, err := exec.LookPath("sshd")
	if err != nil {
		path, err = exec.LookPath("/usr/sbin/sshd")
	}
	if err != nil {
		return "", errors.New("no sshd: install openssh-server")
	}
	return path, nil
}

// NewSSHKey writes a new Ed25519 key to a file, under a passphrase unless that is "", and its public half beside it.
func NewSSHKey(file, passphrase string) (ssh.Signer, error) {
	_, private, keyErr := ed25519.GenerateKey(nil)
	block, pemErr := ssh.MarshalPrivateKey(private, "")
	if passphrase != "" {
		block, pemErr = ssh.MarshalPrivateKeyWithPassphrase(private, "", []byte(passphrase))
	}
	signer, err := ssh.NewSignerFromKey(private)
	if err := errors.Join(keyErr, pemErr, err); err != nil {
		return nil, err
	}
	return signer, errors.Join(os.WriteFile(file, pem.EncodeToMemory(block), 0o600), os.WriteFile(file+".pub", ssh.MarshalAuthorizedKey(signer.PublicKey()), 0o600))
}

// NewSSHD prepares a server in a new folder. The program must call Main.
func NewSSHD(dir string, options SSHDOptions) (*SSHD, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &SSHD{Dir: dir, Address: free.Addr().String()}
	users, usersErr := os.ReadFile("/etc/passwd")
	if err := errors.Join(free.Close(), usersErr, os.MkdirAll(s.Path("home"), 0o700)); err != nil {
		return nil, err
	}
	var keyErr error
	s.Key, keyErr = NewSSHKey(s.Path("key"), "")
	if s.HostKey, err = NewSSHKey(s.Path("host_key"), ""); err != nil || keyErr != nil {
		return nil, errors.Join(err, keyErr)
	}
	for name, content := range map[string]string{
		"authorized_keys": string(ssh.MarshalAuthorizedKey(s.Key.PublicKey())),
		"known_hosts":     fmt.Sprintf("[127.0.0.1]:%s %s", s.Port(), ssh.MarshalAuthorizedKey(s.HostKey.PublicKey())),
		"sshd_config":     options.Config + "\n" + fmt.Sprintf(sshdConfig, dir, s.Address),
		"passwd":          fmt.Sprintf("%s:%s:%d:%d::%s:%s\n%s", SSHUser, passwordHash, os.Getuid(), os.Getgid(), s.Path("home"), cmp.Or(options.Shell, "/bin/sh"), users),
	} {
		err = errors.Join(err, os.WriteFile(s.Path(name), []byte(content), 0o600))
	}
	if options.Sh != "" {
		err = errors.Join(err, os.Symlink(options.Sh, s.Path("sh")))
	}
	return s, err
}

// Path is a file in the server's folder.
func (s *SSHD) Path(name string) string { return filepath.Join(s.Dir, name) }

// Port is the one that the server listens on.
func (s *SSHD) Port() string {
	_, port, _ := net.SplitHostPort(s.Address)
	return port
}

// Start starts the server, and returns once it listens.
func (s *SSHD) Start() error {
	if _, err := SSHDPath(); err != nil {
		return err
	}
	s.process = exec.Command("/proc/self/exe")
	s.process.Env = append(os.Environ(), sshdStage+"="+s.Dir)
	s.process.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	if uid, gid := os.Getuid(), os.Getgid(); uid != 0 {
		s.process.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWUSER, AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN},
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		}
	}
	log, err := os.Create(s.Path("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	s.process.Stderr = log
	if err := s.process.Start(); err != nil {
		return err
	}
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", s.Address); err == nil {
			return conn.Close()
		}
	}
	said, _ := os.ReadFile(s.Path("log"))
	return errors.Join(fmt.Errorf("the sshd did not start: %s", said), s.Stop())
}

// Stop stops the server from listening. Connections that are open go on.
func (s *SSHD) Stop() error {
	if s.process == nil {
		return nil
	}
	err := s.process.Process.Signal(syscall.SIGTERM)
	_ = s.process.Wait() // an sshd reports a signal as a failure
	s.process = nil
	return err
}

// InitFlags are those of `qalsh init-device` for this server.
func (s *SSHD) InitFlags() []string {
	return []string{"--ssh", SSHUser + "@" + s.Address, "--ssh-key", s.Path("key"), "--known-hosts", s.Path("known_hosts"), "--ssh-config", os.DevNull}
}

// Main comes first in a program that starts an SSHD. In the server's launcher it never returns.
func Main() {
	if dir := os.Getenv(sshdStage); dir != "" {
		fmt.Fprintln(os.Stderr, becomeSSHD(dir))
		os.Exit(1)
	}
}

func becomeSSHD(dir string) error {
	path, err := SSHDPath()
	if err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making the sshd's mounts private: %w", err)
	}
	err = errors.Join(
		unix.Mount(filepath.Join(dir, "passwd"), "/etc/passwd", "", unix.MS_BIND, ""),
		unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"),
		os.MkdirAll("/run/sshd", 0o755),
	)
	if sh, absent := os.Readlink(filepath.Join(dir, "sh")); absent == nil {
		err = errors.Join(err, unix.Mount(sh, "/bin/sh", "", unix.MS_BIND, ""))
	}
	if err != nil {
		return err
	}
	return unix.Exec(path, []string{path, "-D", "-e", "-f", filepath.Join(dir, "sshd_config")}, nil)
}
