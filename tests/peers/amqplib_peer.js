// The benchmark's bare amqplib loop: prefetch 1, and an ack for each message.
require("amqplib").connect(process.env.AMQP_URL, { noDelay: true }).then(async (connection) => {
  const channel = await connection.createChannel();
  await channel.prefetch(1);
  await channel.consume(process.env.QUEUE, (message) => channel.ack(message));
});
