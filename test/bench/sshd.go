package main

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

const (
	// sshdStage, in the environment, makes this program the sshd's launcher.
	sshdStage = "QALSH_BENCH_SSHD"
	sshUser   = "qalsh-bench"
)

// Both sides get OpenSSH's quickest settings: Ed25519, X25519 alone, AES-GCM, no PAM and no DNS.
const (
	sshdConfig = `ListenAddress %[2]s
HostKey %[1]s/key
AuthorizedKeysFile %[1]s/authorized_keys
PidFile none
StrictModes no
UsePAM no
UseDNS no
PermitRootLogin prohibit-password
PasswordAuthentication no
KbdInteractiveAuthentication no
MaxSessions 100
MaxStartups 1000
LogLevel ERROR
Subsystem sftp internal-sftp
`
	sshConfig = `Host *
HostName 127.0.0.1
Port %[2]s
User ` + sshUser + `
IdentityFile %[1]s/key
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile %[1]s/known_hosts
HostKeyAlias bench
KexAlgorithms curve25519-sha256
Ciphers aes128-gcm@openssh.com
PreferredAuthentications publickey
UpdateHostKeys no
BatchMode yes
`
)

type sshd struct {
	version string
	config  string // for ssh -F
	address string
	key     ssh.Signer // serves as the host's key and the user's
	process *exec.Cmd
}

func sshdPath() (string, error) {
	path, err := exec.LookPath("sshd")
	if err != nil {
		path, err = exec.LookPath("/usr/sbin/sshd")
	}
	if err != nil {
		return "", errors.New("no sshd: install openssh-server")
	}
	return path, nil
}

func startSSHD(parent string) (*sshd, error) {
	if _, err := sshdPath(); err != nil {
		return nil, err
	}
	version, err := exec.Command("ssh", "-V").CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("no ssh: install openssh-client: %w", err)
	}
	dir := filepath.Join(parent, "ssh")
	s := &sshd{version: strings.TrimSpace(string(version)), config: filepath.Join(dir, "ssh_config")}
	if err := s.configure(dir); err != nil {
		return nil, err
	}
	s.process = exec.Command("/proc/self/exe")
	s.process.Env = append(os.Environ(), sshdStage+"="+dir)
	s.process.Stderr = os.Stderr
	s.process.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	if uid, gid := os.Getuid(), os.Getgid(); uid != 0 {
		s.process.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWUSER, AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN},
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		}
	}
	return s, s.process.Start()
}

func (s *sshd) configure(dir string) error {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	s.address = free.Addr().String()
	_, port, _ := net.SplitHostPort(s.address)
	_, private, keyErr := ed25519.GenerateKey(nil)
	block, pemErr := ssh.MarshalPrivateKey(private, "")
	users, usersErr := os.ReadFile("/etc/passwd")
	s.key, err = ssh.NewSignerFromKey(private)
	if err := errors.Join(free.Close(), keyErr, pemErr, usersErr, err, os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	public := string(ssh.MarshalAuthorizedKey(s.key.PublicKey()))
	for name, content := range map[string]string{
		"key":             string(pem.EncodeToMemory(block)),
		"authorized_keys": public,
		"known_hosts":     "bench " + public,
		"sshd_config":     fmt.Sprintf(sshdConfig, dir, s.address),
		"ssh_config":      fmt.Sprintf(sshConfig, dir, port),
		"passwd":          fmt.Sprintf("%s:*:%d:%d::%s:/bin/sh\n%s", sshUser, os.Getuid(), os.Getgid(), dir, users),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// becomeSSHD runs in a mount namespace of its own, where it adds a user whose
// shell is /bin/sh. The machine's own users stay as they are.
func becomeSSHD(dir string) error {
	path, err := sshdPath()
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
	if err != nil {
		return err
	}
	return unix.Exec(path, []string{path, "-D", "-e", "-f", filepath.Join(dir, "sshd_config")}, nil)
}

func (s *sshd) stop() error {
	err := s.process.Process.Signal(syscall.SIGTERM)
	_ = s.process.Wait() // an sshd reports a signal as a failure
	return err
}

func (s *sshd) dial() (*ssh.Client, error) {
	conn, err := net.Dial("tcp", s.address)
	for deadline := time.Now().Add(5 * time.Second); err != nil && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
		conn, err = net.Dial("tcp", s.address)
	}
	if err != nil {
		return nil, err
	}
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	connection, channels, requests, err := ssh.NewClientConn(quickAck{conn, raw}, s.address, &ssh.ClientConfig{
		User: sshUser, Auth: []ssh.AuthMethod{ssh.PublicKeys(s.key)}, HostKeyCallback: ssh.FixedHostKey(s.key.PublicKey()),
		Config: ssh.Config{Ciphers: []string{ssh.CipherAES128GCM}},
	})
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(connection, channels, requests), nil
}

// quickAck spares SSH a stall that is not its work: an sshd that leaves Nagle's
// algorithm on for commands would wait 40 ms for each delayed acknowledgement.
type quickAck struct {
	net.Conn
	raw syscall.RawConn
}

func (c quickAck) Read(into []byte) (int, error) {
	_ = c.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) })
	return c.Conn.Read(into)
}
