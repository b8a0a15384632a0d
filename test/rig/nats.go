package rig

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"qalsh/bus/relay"
)

// NATSSettings is what the docs tell the owner of a stock cluster to set.
const NATSSettings = `max_payload: 1MB
ping_interval: "2s"
ping_max: 2
jetstream { store_dir: $STORE_DIR, sync_interval: always }
accounts {
  qalsh_store {
    jetstream: enabled
    users: [{ user: store, password: $STORE_PASSWORD }]
  }
  qalsh_calls {
    users: [
      { user: hub, password: $HUB_PASSWORD }
      { user: member, password: $MEMBER_PASSWORD, permissions: {
          publish: ["qalsh.*.*.*.*"]
          subscribe: ["qalsh.*.*.*.*", "qalsh.*.takeover"] } }
    ]
  }
}
`

const natsStartTimeout = 30 * time.Second

// BuildNATS compiles the stock nats-server, at the version in go.mod, into dir.
func BuildNATS(dir string) (binary string, err error) {
	binary = filepath.Join(dir, "nats-server")
	if output, err := exec.Command("go", "build", "-o", binary, "github.com/nats-io/nats-server/v2").CombinedOutput(); err != nil {
		return "", fmt.Errorf("building nats-server: %w\n%s", err, output)
	}
	return binary, nil
}

// Ports for servers that must know theirs in advance. They lie below those that
// the kernel hands out, one of which could be taken before a server binds it.
const firstPort, portCount = 12000, 20000

var portsTried atomic.Int64

// FreeAddresses returns loopback addresses that nothing listens on, and that it has not returned before.
func FreeAddresses(count int) (addresses []string, err error) {
	for len(addresses) < count {
		tried := portsTried.Add(1)
		if tried > portCount {
			return nil, errors.New("no free port is left")
		}
		// Processes start far apart, so that tests that run at once do not race for a port.
		address := fmt.Sprint("127.0.0.1:", firstPort+(int64(os.Getpid())*499+tried)%portCount)
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses, nil
}

// NATSCluster is three stock nats-server processes on loopback, with NATSSettings and TLS.
type NATSCluster struct {
	Nodes []*NATSNode
	URLs  []string
	// The credentials of the hub in each account, and of devices and agents.
	Store, Hub, Member relay.Credentials
}

// NATSNode is one nats-server process.
type NATSNode struct {
	Name, Address, LogPath string

	binary, config string
	env            []string
	process        *exec.Cmd
}

// StartNATS starts a cluster whose files are in dir. It returns once each node listens, which is before JetStream works.
func StartNATS(binary, dir string) (*NATSCluster, error) {
	cert, key := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	addresses, err := FreeAddresses(6)
	if err := errors.Join(err, WriteCertificate(cert, key)); err != nil {
		return nil, err
	}
	user := func(name string) relay.Credentials {
		return relay.Credentials{User: name, Password: "p" + rand.Text(), CA: cert}
	}
	c := &NATSCluster{Store: user("store"), Hub: user("hub"), Member: user("member")}
	clients, routes := addresses[:3], addresses[3:]
	for i, address := range clients {
		name := fmt.Sprint("nats", i)
		node := &NATSNode{
			Name: name, Address: address, LogPath: filepath.Join(dir, name+".log"), binary: binary, config: filepath.Join(dir, name+".conf"),
			env: []string{
				fmt.Sprintf("STORE_DIR=%q", filepath.Join(dir, name)),
				"STORE_PASSWORD=" + c.Store.Password, "HUB_PASSWORD=" + c.Hub.Password, "MEMBER_PASSWORD=" + c.Member.Password,
			},
		}
		own := fmt.Sprintf("server_name: %s\nlisten: %q\nlog_file: %q\ntls { cert_file: %q, key_file: %q }\n"+
			"cluster { name: stock, listen: %q, routes: [\"nats://%s\"] }\n",
			name, address, node.LogPath, cert, key, routes[i], strings.Join(routes, `", "nats://`))
		if err = os.WriteFile(node.config, []byte(own+NATSSettings), 0o600); err == nil {
			err = node.Start()
		}
		if err != nil {
			c.Kill()
			return nil, err
		}
		c.Nodes, c.URLs = append(c.Nodes, node), append(c.URLs, "tls://"+address)
	}
	return c, nil
}

// HubEnv is the environment in which `hub serve --nats` joins the cluster.
func (c *NATSCluster) HubEnv() []string {
	return append(credentialsEnv(relay.EnvPrefix, c.Hub), credentialsEnv(relay.EnvPrefix+"STORE_", c.Store)...)
}

// MemberEnv is the environment in which a device, an agent or the owner joins the cluster.
func (c *NATSCluster) MemberEnv() []string { return credentialsEnv(relay.EnvPrefix, c.Member) }

func credentialsEnv(prefix string, c relay.Credentials) []string {
	return []string{prefix + "USER=" + c.User, prefix + "PASSWORD=" + c.Password, prefix + "CA=" + c.CA}
}

// Kill ends every node as a crash would.
func (c *NATSCluster) Kill() {
	for _, node := range c.Nodes {
		node.Kill()
	}
}

// Start starts the node, with the store and addresses that it had before, and returns once it listens.
func (n *NATSNode) Start() error {
	n.process = exec.Command(n.binary, "--config", n.config)
	n.process.Env = append(os.Environ(), n.env...)
	n.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	var stderr strings.Builder
	n.process.Stderr = &stderr
	if err := n.process.Start(); err != nil {
		n.process = nil
		return err
	}
	for deadline := time.Now().Add(natsStartTimeout); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", n.Address); err == nil {
			return conn.Close()
		}
	}
	n.Kill()
	log, _ := os.ReadFile(n.LogPath) // there is none if the settings were refused
	return fmt.Errorf("%s did not start:\n%s%s", n.Name, &stderr, log)
}

// Kill ends the node as a crash would, if it runs.
func (n *NATSNode) Kill() {
	if n.process != nil {
		_, _ = n.process.Process.Kill(), n.process.Wait() // both only say that it is dead
		n.process = nil
	}
}

// WriteCertificate writes a certificate for 127.0.0.1 that is its own root, and its key.
func WriteCertificate(certFile, keyFile string) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour)}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	return errors.Join(certErr, keyErr,
		os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}
